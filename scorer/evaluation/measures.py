"""The metrics of `scorer eval`, from columns that hold a number for each row."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scorer.evaluation import metrics
from scorer.evaluation.uncertainty import Interval, bootstrap, share_interval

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
_SHARES = ("accuracy", "coverage", "acc", "acc_norm", "greedy_rate")
_MEANS = ["nll", "brier"]
_LARGEST_EXPONENT = 709.0


class RecallKeys(NamedTuple):
    """Where a summary holds what was found at one rate of false positives."""

    recall: str
    threshold: str
    log_odds: str


RECALL_KEYS = {
    0.01: RecallKeys("recall_at_1pct_fpr", "threshold_at_1pct_fpr", "log_odds_at_1pct_fpr"),
    0.05: RecallKeys("recall_at_5pct_fpr", "threshold_at_5pct_fpr", "log_odds_at_5pct_fpr"),
}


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
        counts |= {keys.recall: positives for keys in RECALL_KEYS.values()}
    for name in others.keys() & counts.keys() - intervals.keys():
        intervals[name] = share_interval(others[name], counts[name])
    return found | others, intervals


def _resampled(columns: Columns) -> dict[str, float]:
    found = {name: float(columns[name].mean()) for name in _MEANS if name in columns}
    if "logprob" in columns:
        found["perplexity"] = math.exp(min(metrics.nll(columns["logprob"]), _LARGEST_EXPONENT))
    if "rating" in columns:
        found["mae"] = metrics.mae(columns["expected"], columns["rating"])
        if (spearman := metrics.spearman(columns["expected"], columns["rating"])) is not None:
            found["spearman"] = spearman
    if "confidence" in columns:
        found["ece"] = metrics.ece(columns["confidence"], columns["accuracy"])
    if "gold" in columns:
        with warnings.catch_warnings(action="ignore"):  # About files with few rows for each label.
            found["macro_f1"] = metrics.macro_f1(columns["gold"], columns["chosen"])
    if roc := roc_of(columns):
        found["auc"] = roc.auc()
        for rate, keys in RECALL_KEYS.items():
            found[keys.recall] = roc.at(rate).recall
    return found


def roc_of(columns: Columns) -> metrics.Roc | None:
    if "positive" in columns and 0 < columns["positive"].mean() < 1:
        return metrics.Roc(columns["positive"], columns["log_odds"])
    return None
