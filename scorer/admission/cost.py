"""The three measures of a request's cost, and the limit on each."""

from scorer.errors import InvalidRequest
from scorer.settings import Settings

TOKEN_BYTES = 60  # A token with its id and logprob, as a score shows it.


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
