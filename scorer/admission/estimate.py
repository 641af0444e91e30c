"""A request's cost from its texts as they were sent, before any is repeated or encoded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from scorer.admission.cost import Cost, TooCostly
from scorer.settings import Settings
from scorer.text.tokenizer import Tokenizer

# A text that need not be built: its pieces, each with the number of times that it occurs.
Pieces = Sequence[tuple[str, float]]

_SAMPLE_CHARS = 128
_MOST_SAMPLES = 64
_CHARS_FOR_A_SAMPLE = 1024
_USUAL_RATE = 1 / 4  # Tokens for each character.
_LEAST_RATE = 1 / 8  # So that no choice of text can make a sample count for nothing.


class Estimate:
    """Raises `TooCostly` as soon as the sum passes a limit."""

    def __init__(self, settings: Settings, tokenizer: Tokenizer) -> None:
        self._cost = Cost(settings)
        self.add = self._cost.add
        self._longest_text = settings.max_body_bytes
        self._tokenizer = tokenizer
        self._read: dict[str, float] = defaultdict(float)
        self._listed: dict[str, float] = defaultdict(float)

    def add_read(self, text: Pieces, times: float = 1) -> None:
        """A text that the model reads."""
        if (length := sum(len(piece) * count for piece, count in text)) > self._longest_text:
            excess = f"expands to one text of {round(length):,} characters, more than a body holds"
            raise TooCostly(excess, self._longest_text, "--max-body-bytes", "too_much_text")
        self.add(characters=length * times)
        for piece, count in text:
            self._read[piece] += count * times

    def add_quoted(self, text: Pieces, times: float = 1) -> None:
        """A text that the reply holds."""
        self.add(reply_bytes=times * sum(len(msgspec.json.encode(p)) * n for p, n in text))

    def add_listed(self, text: Pieces, bytes_each: float) -> None:
        """A text whose tokens the reply lists."""
        for piece, count in text:
            self._listed[piece] += count * bytes_each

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
