"""What the model would say after the whole prompt: `top_logprobs`, named ids and `low_mass`.

That is usually where the candidates are read from. But a token can span the join, and then they
are read from earlier on, and the whole prompt takes a query of its own.
"""

import math
from dataclasses import dataclass, replace

import msgspec

from scorer.api import Score, ScoreRequest, TokenLogprob
from scorer.engine.interface import Query, Reading
from scorer.engine.trie import Trie
from scorer.scoring.notices import low_mass
from scorer.text.tokenizer import Tokenizer

_LOW_MASS = 0.01
_TOP_TO_SEARCH = 16


class ReadoutRequest(ScoreRequest, kw_only=True):
    """For a fit that reads `context_ids` after the context. Their logprobs go first in
    `token_id_logprobs`."""

    context_ids: list[int]


@dataclass(frozen=True)
class WholePrompt:
    """A prompt whose last tokens some candidate changed."""

    ids: list[int]
    tail: list[int]  # The tokens at the end of `ids` that are not in the context.
    spanning: list[str]  # Those candidates, each behind the separator.

    def query(self, request: ScoreRequest, first: Query) -> Query:
        return replace(
            first,
            context=self.ids,
            trie=Trie([(self.ids[-1],)]),  # Any one token makes the engine read the root.
            top_k=max(request.top_logprobs, _TOP_TO_SEARCH),
            extra_ids=request.logprob_token_ids or (),
        )


def context_ids(request: ScoreRequest) -> list[int]:
    return request.context_ids if isinstance(request, ReadoutRequest) else []


def is_needed(request: ScoreRequest, first_mass: float = 1.0) -> bool:
    """Whether the reply says anything about the next token."""
    return bool(request.top_logprobs or request.logprob_token_ids) or first_mass < _LOW_MASS


def spanning_mass(whole: WholePrompt, after: Reading, tokenizer: Tokenizer) -> float:
    """The likely next tokens with which a spanning candidate begins, as "se" follows "hou"."""
    endings = tuple(ending.encode() for ending in whole.spanning)
    pieces = ((tokenizer.token_bytes(token), value) for token, value in after.top[:_TOP_TO_SEARCH])
    return math.fsum(
        math.exp(logprob)
        for piece, logprob in pieces
        if piece.strip() and any(ending.startswith(piece) for ending in endings)
    )


def with_next_token(
    score: Score, request: ScoreRequest, first_mass: float, after: Reading, tokenizer: Tokenizer
) -> Score:
    """`after` was read after the whole prompt."""

    def shown(token: int, logprob: float) -> TokenLogprob:
        return TokenLogprob(token, tokenizer.show([token]), logprob)

    top = [shown(*pair) for pair in after.top[: request.top_logprobs]]
    named = score.token_id_logprobs
    if request.logprob_token_ids is not None:
        named = [*(named or ()), *(after.logprobs[0][i] for i in request.logprob_token_ids)]
    low = [low_mass(first_mass, shown(*after.best[0]))] if first_mass < _LOW_MASS else []
    return msgspec.structs.replace(
        score, top_logprobs=top or None, token_id_logprobs=named, warnings=score.warnings + low
    )
