"""The one way in which every fit is tested on rows that it has not seen."""

from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Estimator(Protocol):
    """As in scikit-learn, `fit` forgets any earlier fit."""

    def fit(self, features: Floats, gold: Ints) -> Self: ...

    def predict_log_proba(self, features: Floats) -> Floats: ...


def folds(gold: Ints, inputs: Ints, count: int) -> list[Mask]:
    """Each fold's held-out rows. Labels are spread evenly, however rare, and copies of an input
    stay together, since a fit that had seen one would seem surer than it is."""
    _, first, copy_of = np.unique(inputs, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(0).random(len(first)), gold[first]))
    fold = (np.argsort(order) % count)[copy_of]
    return [fold == number for number in np.unique(fold)]


def cross_val_predict(
    estimator: Estimator, features: Floats, gold: Ints, tests: list[Mask]
) -> Floats:
    """Each row's log probabilities, from a fit that did not see it."""
    parts = [
        estimator.fit(features[~test], gold[~test]).predict_log_proba(features[test])
        for test in tests
    ]
    rows = np.concatenate([np.flatnonzero(test) for test in tests])
    return np.concatenate(parts)[np.argsort(rows)]
