"""Tokens as the `logprobs` of a chat and of a completion."""

from functools import cache

from scorer.chat.detokenizer import Written
from scorer.chat.replies import ChatAlternative, ChatTokenLogprob, CompletionLogprobs
from scorer.engine.interface import Token
from scorer.text.tokenizer import Tokenizer


class Speller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._text = cache(lambda token: tokenizer.show([token]))
        self._bytes = cache(lambda token: list(tokenizer.token_bytes(token)))

    def chat_entry(self, written: Written) -> ChatTokenLogprob:
        token = written.token
        assert token.logprob is not None
        top = [ChatAlternative(self._text(i), logprob, self._bytes(i)) for i, logprob in token.top]
        return ChatTokenLogprob(self._text(token.id), token.logprob, list(written.bytes), top)

    def extend(self, logprobs: CompletionLogprobs, written: list[Written], offset: int) -> None:
        """`offset` is where the first of them starts in the choice's text."""
        for each in written:
            token = each.token
            logprobs.tokens.append(self._text(token.id))
            logprobs.token_logprobs.append(token.logprob)
            logprobs.top_logprobs.append(self._alternatives(token))
            logprobs.text_offset.append(max(offset, 0))
            offset += len(each.text)

    def _alternatives(self, token: Token) -> dict[str, float] | None:
        if token.logprob is None:
            return None
        named: dict[str, float] = {}
        own = self._text(token.id)
        for other, logprob in (dict(token.top) | {token.id: token.logprob}).items():
            name = self._text(other)
            if other != token.id and (name == own or name in named):  # Two tokens spelled alike.
                name = f"token_id:{other}"
            named[name] = logprob
        return named
