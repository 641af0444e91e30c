"""The metrics of `scorer eval`, over arrays that hold a number for each row."""

import math
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import sklearn.metrics
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from scipy.stats import rankdata

from scorer.evaluation.uncertainty import Interval, bootstrap, share_interval
from scorer.protocol.api import Score
from scorer.tasks.task import Task

BINS = 10
_FLOOR = math.log(sys.float_info.min)
Columns = dict[str, NDArray[Any]]

METRICS = {
    "mae": "Mean distance of the expected value from the gold rating",
    "spearman": "Rank correlation of the expected value with the gold rating",
    "accuracy": "Accuracy of the choice",
    "majority_baseline": "Accuracy of always choosing the commonest gold label",
    "coverage": "Rows on which the task did not abstain",
    "accuracy_when_answered": "Accuracy on those rows",
    "acc": "Accuracy by logprob",
    "acc_norm": "Accuracy by logprob per character",
    "macro_f1": "F1, averaged over the labels",
    "nll": "Mean negative log probability of the gold label",
    "brier": "Mean squared error of the probabilities",
    "ece": "Gap between confidence and accuracy",
    "auc": "Area under the ROC curve",
    "recall_at_1pct_fpr": "Recall at 1% false positives",
    "recall_at_5pct_fpr": "Recall at 5% false positives",
    "perplexity": "exp of minus the mean logprob",
    "greedy_rate": "Rows where every token was the model's first choice",
}
RECALL_RATES = {0.01: "at_1pct_fpr", 0.05: "at_5pct_fpr"}  # Of false positives, as keys end.
_SHARES = ("accuracy", "coverage", "acc", "acc_norm", "greedy_rate")
_MEANS = ["nll", "brier"]
_LARGEST_EXPONENT = 709.0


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


class OperatingPoint(NamedTuple):
    """Flag a row when the positive label's probability is at least `threshold`."""

    recall: float
    false_positive_rate: float
    threshold: float | None  # None if only flagging nothing stays within the limit.
    log_odds: float | None  # The same threshold, exact where the probability rounds to 1.


class Roc:
    """Needs both positive and negative rows."""

    def __init__(self, positive: ArrayLike, log_odds: ArrayLike) -> None:
        self.false_positive_rates, self.recalls, self._cuts = sklearn.metrics.roc_curve(
            positive, log_odds, drop_intermediate=False
        )

    def auc(self) -> float:
        return float(sklearn.metrics.auc(self.false_positive_rates, self.recalls))

    def at(self, false_positive_rate: float) -> OperatingPoint:
        """The best recall within that rate, by the highest threshold that reaches it."""
        best = np.argmax(self.recalls[self.false_positive_rates <= false_positive_rate])
        if best == 0:
            return OperatingPoint(0.0, 0.0, None, None)
        # Halfway to the next row, so that rounding moves no row across the threshold.
        cut = float(self._cuts[best : best + 2].mean())
        rate = float(self.false_positive_rates[best])
        return OperatingPoint(float(self.recalls[best]), rate, float(expit(cut)), cut)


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


def measure(columns: Columns) -> tuple[dict[str, float], dict[str, Interval]]:
    """Each metric that these columns define, and the intervals that their rows support."""
    if not (rows := len(next(iter(columns.values()), ()))):
        return {}, {}
    shares = {name: columns[name] for name in _SHARES if name in columns}
    if "answered" in columns and columns["answered"].any():
        shares["accuracy_when_answered"] = columns["accuracy"][columns["answered"] == 1]
    found = {name: float(hits.mean()) for name, hits in shares.items()}
    intervals = {name: share_interval(found[name], len(hits)) for name, hits in shares.items()}
    if "gold" in columns:
        found["majority_baseline"] = float(np.bincount(columns["gold"].astype(int)).max() / rows)
    if others := _resampled(columns):
        intervals |= bootstrap(lambda at: _resampled({k: v[at] for k, v in columns.items()}), rows)
    # Resamples of a few rows may all agree. A share is then no surer than its fewest rows make it.
    counts = {"macro_f1": rows}
    if "positive" in columns:
        positives = int(columns["positive"].sum())
        counts["auc"] = min(positives, rows - positives)
        counts |= {f"recall_{at}": positives for at in RECALL_RATES.values()}
    for name in others.keys() & counts.keys() - intervals.keys():
        intervals[name] = share_interval(others[name], counts[name])
    return found | others, intervals


def _resampled(columns: Columns) -> dict[str, float]:
    found = {name: float(columns[name].mean()) for name in _MEANS if name in columns}
    if "logprob" in columns:
        found["perplexity"] = math.exp(min(nll(columns["logprob"]), _LARGEST_EXPONENT))
    if "rating" in columns:
        found["mae"] = mae(columns["expected"], columns["rating"])
        if (correlation := spearman(columns["expected"], columns["rating"])) is not None:
            found["spearman"] = correlation
    if "confidence" in columns:
        found["ece"] = ece(columns["confidence"], columns["accuracy"])
    if "gold" in columns:
        with warnings.catch_warnings(action="ignore"):  # About files with few rows for each label.
            found["macro_f1"] = float(
                sklearn.metrics.f1_score(
                    columns["gold"], columns["chosen"], average="macro", zero_division=0
                )
            )
    if roc := roc_of(columns):
        found["auc"] = roc.auc()
        found |= {f"recall_{at}": roc.at(rate).recall for rate, at in RECALL_RATES.items()}
    return found


def roc_of(columns: Columns) -> Roc | None:
    if "positive" in columns and 0 < columns["positive"].mean() < 1:
        return Roc(columns["positive"], columns["log_odds"])
    return None
