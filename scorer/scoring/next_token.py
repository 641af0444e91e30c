"""What the model would say after the whole prompt: `top_logprobs`, named ids and `low_mass`.

That is usually where the candidates are read from. But a token can span the join, and then they
are read from earlier on, and the whole prompt takes a query of its own.
"""

import math
from dataclasses import dataclass, replace

from scorer.engine.interface import Query, QueryResult
from scorer.engine.trie import Trie
from scorer.errors import quoted
from scorer.protocol.api import Notice, ScoreRequest, TokenLogprob
from scorer.scoring.prediction import Prediction
from scorer.text.tokenizer import Tokenizer

_LOW_MASS = 0.01
_TOP_TO_SEARCH = 16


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


def is_needed(request: ScoreRequest, first_mass: float = 1.0) -> bool:
    """Whether the reply says anything about the next token."""
    return bool(request.top_logprobs or request.logprob_token_ids) or first_mass < _LOW_MASS


def spanning_mass(whole: WholePrompt, after: QueryResult, tokenizer: Tokenizer) -> float:
    """The likely next tokens with which a spanning candidate begins, as "se" follows "hou"."""
    endings = tuple(ending.encode() for ending in whole.spanning)
    pieces = ((tokenizer.token_bytes(token), value) for token, value in after.top[:_TOP_TO_SEARCH])
    return math.fsum(
        math.exp(logprob)
        for piece, logprob in pieces
        if piece.strip() and any(ending.startswith(piece) for ending in endings)
    )


def add_next_token(
    prediction: Prediction,
    request: ScoreRequest,
    first_mass: float,
    after: QueryResult,
    tokenizer: Tokenizer,
) -> None:
    """`after` was read after the whole prompt."""
    detail = prediction.detail
    assert detail
    top = after.top[: request.top_logprobs]
    detail.top_logprobs = [TokenLogprob(i, tokenizer.show([i]), value) for i, value in top] or None
    if request.logprob_token_ids is not None:
        detail.token_id_logprobs = [after.logprobs[0][i] for i in request.logprob_token_ids]
    if first_mass < _LOW_MASS:
        best, logprob = after.best[0]
        message = (
            f"The candidates' first tokens hold {100 * first_mass:.2g}% of the model's "
            f"probability. It preferred {quoted(tokenizer.show([best]))} "
            f"({math.exp(logprob):.0%}). Check the prompt, the spellings and the separator."
        )
        prediction.warnings.append(Notice("low_mass", message))
