"""Whether a row that is scored again has the answer that it had, but for rounding."""

import math

from scorer.api import Score
from scorer.tasks.task import AMONG_EXAMPLES, has_warning

_ROUNDING = 1e-3


def is_same_number(old: float | None, new: float | None) -> bool:
    """A number that only one side has is no sign of a change."""
    return old is None or new is None or math.isclose(old, new, abs_tol=_ROUNDING)


def is_same_answer(old: Score, new: Score) -> bool:
    """`old` holds as much as the output kept. Its `choice` may have been edited, and then stays
    unless a threshold has decided."""
    shares, logprobs = new.probabilities, {e.candidate: e.logprob for e in new.candidates}
    return (
        old.probabilities.keys() == shares.keys()
        and all(is_same_number(p, shares[label]) for label, p in old.probabilities.items())
        and all(is_same_number(e.logprob, logprobs.get(e.candidate)) for e in old.candidates)
        and (old.choice == new.choice or shares[new.choice] == max(shares.values()))
        and bool(old.abstained) == bool(new.abstained)
        and (old.spans is None or _places(old) == _places(new))
        and has_warning(old, AMONG_EXAMPLES) == has_warning(new, AMONG_EXAMPLES)
    )


def _places(score: Score) -> list[tuple[int, int]]:
    return [(span.start, span.end) for span in score.spans or ()]
