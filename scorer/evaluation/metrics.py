"""Metrics over arrays with one entry a row."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from scipy.stats import rankdata
from sklearn import metrics

from scorer.api import Score
from scorer.tasks.task import Task

BINS = 10
_FLOOR = math.log(sys.float_info.min)


def label_logs(score: Score, task: Task) -> dict[str, float]:
    """Finite, and still in the right order where a probability has underflowed to zero."""
    logs = {label: math.log(p) if p else _FLOOR for label, p in score.probabilities.items()}
    if task.is_fitted() or not score.candidates or min(logs.values()) > _FLOOR:
        return logs
    scaled = {}
    for entry in score.candidates:
        lengths = {"tokens": len(entry.tokens), "chars": task.scored_length(entry.candidate)}
        length = lengths.get(task.normalize or "none", 1)
        scaled[entry.candidate] = entry.logprob / length / (task.temperature or 1.0)
    offset = logs[score.choice] - scaled[score.choice]
    return {
        label: value if value > _FLOOR else min(scaled[label] + offset, _FLOOR)
        for label, value in logs.items()
    }


def accuracy(correct: ArrayLike) -> float:
    return float(np.mean(np.asarray(correct)))


def nll(gold_log_probabilities: ArrayLike) -> float:
    """scikit-learn's `log_loss` clips probabilities, which would hide the worst mistakes."""
    return 0.0 - float(np.mean(np.asarray(gold_log_probabilities)))


class Bin(NamedTuple):
    rows: int
    confidence: float
    accuracy: float


def reliability(confidence: ArrayLike, correct: ArrayLike) -> list[Bin]:
    """Rows grouped by the probability of their choice, in bins of equal width. None is empty."""
    stated = np.asarray(confidence, float)
    bins = np.minimum((stated * BINS).astype(int), BINS - 1)
    sums = (np.bincount(bins, weights) for weights in (None, stated, np.asarray(correct, float)))
    return [Bin(int(n), float(c / n), float(a / n)) for n, c, a in zip(*sums, strict=True) if n]


def ece(confidence: ArrayLike, correct: ArrayLike) -> float:
    bins = reliability(confidence, correct)
    return sum(b.rows * abs(b.confidence - b.accuracy) for b in bins) / sum(b.rows for b in bins)


def macro_f1(gold: ArrayLike, chosen: ArrayLike) -> float:
    return float(metrics.f1_score(gold, chosen, average="macro", zero_division=0))


class OperatingPoint(NamedTuple):
    """Flag a row when the positive label's probability is at least `threshold`."""

    recall: float
    false_positive_rate: float
    threshold: float | None  # None if only flagging nothing stays within the limit.
    log_odds: float | None  # The same threshold, exact where the probability rounds to 1.


class Roc:
    """Needs both positive and negative rows."""

    def __init__(self, positive: ArrayLike, log_odds: ArrayLike) -> None:
        self.false_positive_rates, self.recalls, self._cuts = metrics.roc_curve(
            positive, log_odds, drop_intermediate=False
        )

    def auc(self) -> float:
        return float(metrics.auc(self.false_positive_rates, self.recalls))

    def at(self, false_positive_rate: float) -> OperatingPoint:
        """The best recall within that rate, by the highest threshold that reaches it."""
        best = np.argmax(self.recalls[self.false_positive_rates <= false_positive_rate])
        if best == 0:
            return OperatingPoint(0.0, 0.0, None, None)
        # Halfway to the next row, so that rounding moves no row across the threshold.
        cut = float(self._cuts[best : best + 2].mean())
        rate = float(self.false_positive_rates[best])
        return OperatingPoint(float(self.recalls[best]), rate, float(expit(cut)), cut)


def auc(positive: ArrayLike, log_odds: ArrayLike) -> float:
    return Roc(positive, log_odds).auc()


def mae(predicted: ArrayLike, gold: ArrayLike) -> float:
    return float(np.abs(np.subtract(predicted, gold)).mean())


def spearman(predicted: NDArray[Any], gold: NDArray[Any]) -> float | None:
    """None if either is the same in every row."""
    if not (np.ptp(predicted) and np.ptp(gold)):
        return None
    return float(np.corrcoef(rankdata(predicted), rankdata(gold))[0, 1])


def coverage_curve(
    confidence: NDArray[Any], correct: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each confidence from the highest, the share of rows that reach it, and their accuracy."""
    negated, groups, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    rows = counts.cumsum()
    return -negated, rows / rows[-1], np.bincount(groups, correct).cumsum() / rows
