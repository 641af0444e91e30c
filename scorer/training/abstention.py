"""Fits the rule by which a task declines to answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from scorer.tasks.fit import Abstain
from scorer.training.cross_validation import Floats
from scorer.training.plan import CONFIDENCE, rows_to_show

_NEAR = 0.95  # The share of held-out rows that count as near enough.


@dataclass(frozen=True)
class Abstention:
    """Its figures are those of held-out rows."""

    rule: Abstain
    target: float
    coverage: float
    accuracy_when_answered: float
    lower_bound: float

    def note(self) -> str:
        far = "" if self.rule.beyond is None else ", and on text far from these rows"
        said = (
            f"It abstains below probability {self.rule.below:.4g}{far}. Held out, it answers "
            f"{self.coverage:.1%} of rows, and {self.accuracy_when_answered:.1%} of those are "
            f"right: at least {self.lower_bound:.1%}, with {CONFIDENCE:.0%} confidence."
        )
        if self.lower_bound >= self.target:
            return said
        needed = rows_to_show(self.target)
        return (
            f"Warning: no rule is sure to reach {self.target:.1%} on these rows, which takes "
            f"{needed:,} answered without a mistake, or more with some. This one comes nearest. "
            f"{said} Label more rows, or lower --target-accuracy."
        )


def fit_abstention(
    confidence: Floats, correct: NDArray[np.bool_], distances: Floats | None, target: float
) -> Abstention:
    """Answers as many rows as it can while the lower bound on their accuracy reaches `target`.
    The arrays have a held-out value for each row; `confidence` is its choice's probability."""
    total, beyond = len(correct), None
    if distances is not None:
        beyond = float(np.quantile(distances, _NEAR, method="higher"))
        confidence, correct = confidence[distances <= beyond], correct[distances <= beyond]
    order = np.argsort(-confidence, kind="stable")
    confidence, right = confidence[order], np.cumsum(correct[order])
    answered = np.arange(1, len(order) + 1)
    # Clopper and Pearson's bound. No threshold can part rows that are equally sure.
    bounds = betaincinv(np.maximum(right, 1e-9), answered - right + 1, 1 - CONFIDENCE)
    bounds[:-1][confidence[:-1] == confidence[1:]] = -1
    reaching = np.flatnonzero(bounds >= target)
    last = reaching[-1] if len(reaching) else bounds.argmax()
    # Just under that row, so that rounding cannot decline others like it.
    below = confidence[last : last + 2].mean() - 1e-9
    return Abstention(
        Abstain(float(below), beyond),
        target,
        float(answered[last] / total),
        float(right[last] / answered[last]),
        float(bounds[last]),
    )
