"""Gathers a few numbers from each scored row, and turns them into a summary."""

import heapq
import math
import warnings
from array import array
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from scorer.api import Score
from scorer.errors import ScorerError, quoted
from scorer.evaluation import metrics
from scorer.evaluation.labelled import Labelled
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.tables.records import matches
from scorer.tables.table import Row

METRICS = {
    "accuracy": "Accuracy of the choice",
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
_MEANS = ("accuracy", "acc", "acc_norm", "nll", "brier", "greedy_rate")
_MISTAKES_KEPT = 25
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


class Mistake(NamedTuple):
    margin: float  # The log-odds of the choice over the gold label.
    number: int
    row: Row
    gold: str
    choice: str
    probability: float


class Evaluation:
    def __init__(self, labelled: Labelled, positive: str | None = None) -> None:
        self.labelled = labelled
        self.tally = Tally()
        self.positive = _positive_label(labelled, positive)
        self._indices = {label: index for index, label in enumerate(labelled.labels or ())}
        self._numbers: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._mistakes: list[Mistake] = []
        self._warnings: Counter[str] = Counter()

    def add(self, row: Row, outcome: Outcome) -> None:
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            if self.labelled.reading:
                numbers = self._judge(row, outcome, self.labelled.gold(row))
            else:
                only = outcome.candidates[0]
                numbers = {"logprob": only.logprob, "greedy_rate": only.is_greedy}
        except ScorerError as error:
            self.tally.add(row.number, error.message)
            return
        self.tally.add(row.number, None)
        self._warnings.update(warning.code for warning in outcome.warnings)
        for name, value in numbers.items():
            self._numbers[name].append(value)

    def _judge(self, row: Row, score: Score, gold: str) -> dict[str, float]:
        task, shares = self.labelled.task, score.probabilities
        logs = metrics.label_logs(score, task)
        raw = {entry.candidate: entry.logprob for entry in score.candidates}
        squares = math.fsum((p - (label == gold)) ** 2 for label, p in shares.items())
        numbers: dict[str, float] = {
            "accuracy": score.choice == gold,
            "acc": max(raw, key=raw.__getitem__) == gold,
            "acc_norm": max(raw, key=lambda c: raw[c] / metrics.characters(task, c)) == gold,
            "nll": -logs[gold],
            "brier": squares / 2 if self.positive else squares,  # As scikit-learn scales it.
            "confidence": shares[score.choice],
        }
        if self._indices:
            numbers |= {"gold": self._indices[gold], "chosen": self._indices[score.choice]}
        if self.positive:
            (negative,) = logs.keys() - {self.positive}
            numbers["positive"] = gold == self.positive
            numbers["log_odds"] = logs[self.positive] - logs[negative]
        if score.choice != gold:
            margin = logs[score.choice] - logs[gold]
            mistake = Mistake(margin, row.number, row, gold, score.choice, shares[score.choice])
            heapq.heappush(self._mistakes, mistake)
            if len(self._mistakes) > _MISTAKES_KEPT:
                heapq.heappop(self._mistakes)
        return numbers

    def summary(self, model: str) -> dict[str, Any]:
        """What `scorer eval --json` prints. A metric that does not apply is None."""
        columns = self._columns()
        scored = self.tally.rows - self.tally.errors
        summary: dict[str, Any] = {
            "model": model,
            "rows": self.tally.rows,
            "errors": self.tally.errors,
            "label_column": self.labelled.task.label if self.labelled.reading else None,
            "labels_read_as": self.labelled.reading,
            "labels": self.labelled.labels,
            "positive_label": self.positive,
            **dict.fromkeys(METRICS),
            **_measure(columns),
        }
        roc = _roc(columns)
        for rate, keys in RECALL_KEYS.items():
            point = roc.at(rate) if roc else None
            summary[keys.threshold] = point.threshold if point else None
            summary[keys.log_odds] = point.log_odds if point else None
        summary["confusion"] = self._confusion(columns) if "gold" in columns else None
        summary["intervals"] = (
            metrics.bootstrap(lambda at: _measure({k: v[at] for k, v in columns.items()}), scored)
            if scored
            else {}
        )
        return summary | {"warnings": dict(self._warnings)}

    def reliability(self) -> list[metrics.Bin]:
        if "confidence" not in (columns := self._columns()):
            return []
        return metrics.reliability(columns["confidence"], columns["accuracy"])

    def roc(self) -> metrics.Roc | None:
        return _roc(self._columns())

    def mistakes(self) -> list[Mistake]:
        """The most confident first."""
        return sorted(self._mistakes, reverse=True)

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {name: np.frombuffer(values) for name, values in self._numbers.items()}

    def _confusion(self, columns: dict[str, NDArray[Any]]) -> Any:
        labels = range(len(self._indices))
        with warnings.catch_warnings(action="ignore"):  # About files with few rows for each label.
            return confusion_matrix(columns["gold"], columns["chosen"], labels=labels).tolist()


def _measure(columns: dict[str, NDArray[Any]]) -> dict[str, float]:
    found = {name: float(columns[name].mean()) for name in _MEANS if name in columns}
    if "logprob" in columns:
        found["perplexity"] = math.exp(min(metrics.nll(columns["logprob"]), _LARGEST_EXPONENT))
    if "confidence" in columns:
        found["ece"] = metrics.ece(columns["confidence"], columns["accuracy"])
    if "gold" in columns:
        with warnings.catch_warnings(action="ignore"):
            found["macro_f1"] = metrics.macro_f1(columns["gold"], columns["chosen"])
    if roc := _roc(columns):
        found["auc"] = roc.auc()
        for rate, keys in RECALL_KEYS.items():
            found[keys.recall] = roc.at(rate).recall
    return found


def _roc(columns: dict[str, NDArray[Any]]) -> metrics.Roc | None:
    if "positive" in columns and 0 < columns["positive"].mean() < 1:
        return metrics.Roc(columns["positive"], columns["log_odds"])
    return None


def _positive_label(labelled: Labelled, asked: str | None) -> str | None:
    labels, window = labelled.labels or [], labelled.task.window
    if asked is None:
        return None if len(labels) != 2 else window.highest if window else labels[1]
    if len(labels) != 2 or len(found := matches(asked, labels)) != 1:
        raise ScorerError(f"--positive {quoted(asked)} must be one of a task's two fixed labels.")
    return found[0]
