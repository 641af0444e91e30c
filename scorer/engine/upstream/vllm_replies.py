"""vLLM's reply to a completion with logprobs."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from scorer.engine.upstream.link import unusable

_ID = "token_id:"


@dataclass(frozen=True)
class VllmAnswer:
    tokens: list[int]  # Those generated.
    steps: list[dict[int, float]]  # Logprobs at each of them.
    prompt: list[dict[int, float]]  # At each of the prompt's tokens, if they were asked for.
    cached: int | None  # None if the server does not tell.


class _Entry(Struct):
    logprob: float


class _Logprobs(Struct):
    tokens: list[str]
    top_logprobs: Annotated[list[dict[str, float]], Meta(min_length=1)]


class _Choice(Struct):
    logprobs: _Logprobs
    prompt_logprobs: list[dict[int, _Entry] | None] | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens_details: _Details | None = None


class Completed(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage

    def answer(self) -> VllmAnswer:
        choice, details = self.choices[0], self.usage.prompt_tokens_details
        return VllmAnswer(
            list(map(token_id, choice.logprobs.tokens)),
            [
                {token_id(name): value for name, value in named.items()}
                for named in choice.logprobs.top_logprobs
            ],
            [
                {token: entry.logprob for token, entry in (position or {}).items()}
                for position in choice.prompt_logprobs or ()
            ],
            details.cached_tokens if details else None,
        )


def token_id(name: str) -> int:
    if not (name.startswith(_ID) and name[len(_ID) :].isdecimal()):
        raise unusable("gives only its likeliest tokens, as text, which cannot be exact")
    return int(name[len(_ID) :])
