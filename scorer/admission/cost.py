"""A request's cost: its three measures with their limits, and an estimate before any work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec

from scorer.errors import InvalidRequest
from scorer.protocol.messages import ImageUrl
from scorer.settings import Settings
from scorer.text.images import Image, ImageReader
from scorer.text.tokenizer import Tokenizer

TOKEN_BYTES = 60  # A token with its id and logprob, as a score shows it.
# A text that need not be built: its pieces, each with the number of times that it occurs.
Pieces = Sequence[tuple[str, float]]

_TILE_TOKENS = 1024  # The patches that an encoder reads in one tile.
_BASE64_FOR_A_CHARACTER = 32  # Decoding so many takes as long as tokenising one of text.
_SAMPLE_CHARS = 128
_MOST_SAMPLES = 64
_CHARS_FOR_A_SAMPLE = 1024
_USUAL_RATE = 1 / 4  # Tokens for each character.
_LEAST_RATE = 1 / 8  # So that no choice of text can make a sample count for nothing.


class TooCostly(InvalidRequest):
    """The fault of a whole request, never of one item in it."""

    def __init__(self, excess: str, limit: int, source: str, code: str) -> None:
        super().__init__(
            f"The request {excess}; the limit is {limit:,} ({source}). Send it in smaller parts.",
            code=code,
        )


class Cost:
    """A running total that refuses to pass a limit, so that counting stops there too."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.characters = 0  # Of prompts and candidates, once for each time that they are used.
        self.tokens = 0  # To read and to generate, cached or not.
        self.reply_bytes = 0

    def add(self, *, characters: float = 0, tokens: float = 0, reply_bytes: float = 0) -> None:
        self.characters += round(characters)
        self.tokens += round(tokens)
        self.reply_bytes += round(reply_bytes)
        if self.characters > (limit := self._settings.max_expanded_chars):
            excess = f"expands to at least {self.characters:,} characters of text"
            raise TooCostly(excess, limit, "--max-expanded-chars", "too_much_text")
        if self.tokens > (limit := self._settings.max_request_tokens):
            excess = f"needs about {self.tokens:,} tokens or more, read and generated"
            raise TooCostly(excess, limit, "--max-request-tokens", "too_many_tokens")
        if self.reply_bytes > (limit := self._settings.max_reply_bytes):
            excess = f"needs a reply of about {self.reply_bytes:,} bytes or more"
            raise TooCostly(excess, limit, "--max-reply-bytes", "reply_too_large")


class Estimate:
    """Adds up texts as they were sent, before any is repeated or encoded. It raises `TooCostly` as
    soon as the sum passes a limit."""

    def __init__(self, settings: Settings, tokenizer: Tokenizer, images: ImageReader) -> None:
        self._cost = Cost(settings)
        self._images, self._encoded = images, set[int]()
        self._reads = self._replies = 1.0
        self._longest_text = settings.max_body_bytes
        self._tokenizer = tokenizer
        self._read: dict[str, float] = defaultdict(float)
        self._listed: dict[str, float] = defaultdict(float)

    def add(self, *, characters: float = 0, tokens: float = 0, reply_bytes: float = 0) -> None:
        self._cost.add(
            characters=characters * self._reads,
            tokens=tokens * self._reads,
            reply_bytes=reply_bytes * self._replies,
        )

    @contextmanager
    def scaled(self, reads: float, replies: float) -> Iterator[None]:
        """What the block adds is a sample, and counts this many times."""
        self._reads, self._replies = reads, replies
        try:
            yield
        finally:
            self._reads = self._replies = 1.0

    def add_read(self, text: Pieces, times: float = 1) -> None:
        """A text that the model reads."""
        if (length := sum(len(piece) * count for piece, count in text)) > self._longest_text:
            excess = f"expands to one text of {round(length):,} characters, more than a body holds"
            raise TooCostly(excess, self._longest_text, "--max-body-bytes", "too_much_text")
        self.add(characters=length * times)
        for piece, count in text:
            self._read[piece] += count * times * self._reads

    def add_image_urls(self, urls: Iterable[ImageUrl], param: str, times: float = 1) -> None:
        """Reads each one's header, so it raises for an image that the model cannot take."""
        for given in urls:
            self.add(characters=len(given.url) * times / _BASE64_FOR_A_CHARACTER)
            image = self._images.read(given, param)
            self.add(tokens=len(image.shape.tokens) * times)
            self.add_encoding(image)

    def add_encoding(self, image: Image) -> None:
        if image.serial not in self._encoded:
            self._encoded.add(image.serial)
            self._cost.add(tokens=image.shape.tiles * _TILE_TOKENS)

    def add_quoted(self, text: Pieces, times: float = 1) -> None:
        """A text that the reply holds."""
        self.add(reply_bytes=times * sum(len(msgspec.json.encode(p)) * n for p, n in text))

    def add_listed(self, text: Pieces, bytes_each: float) -> None:
        """A text whose tokens the reply lists."""
        for piece, count in text:
            self._listed[piece] += count * bytes_each * self._replies

    def total(self) -> Cost:
        self.add(tokens=self._tokens_in(self._read), reply_bytes=self._tokens_in(self._listed))
        return self._cost

    def _tokens_in(self, texts: Mapping[str, float]) -> float:
        """Encodes evenly spaced samples, since scripts differ tenfold in tokens a character."""
        length = sum(len(text) * times for text, times in texts.items())
        if not (count := min(int(length / _CHARS_FOR_A_SAMPLE), _MOST_SAMPLES)):
            return length * _USUAL_RATE
        samples, stride = [], length / count
        position = stride / 2
        for text, times in texts.items():
            while position < len(text) * times:
                start = int(position / times * max(1 - _SAMPLE_CHARS / len(text), 0))
                samples.append(text[start : start + _SAMPLE_CHARS])
                position += stride
            position -= len(text) * times
        encoded = zip(samples, self._tokenizer.encode_many(samples), strict=True)
        rate = sum(len(ids) / len(sample) for sample, ids in encoded) / len(samples)
        return length * max(rate, _LEAST_RATE)
