"""Gathers a few numbers from each scored row, and turns them into a summary."""

import heapq
import math
from array import array
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from scorer.datasets.labelled import Labelled, Truth
from scorer.errors import ScorerError, quoted
from scorer.evaluation import metrics
from scorer.evaluation.confusions import per_label
from scorer.evaluation.metrics import METRICS, RECALL_RATES, Columns, measure, roc_of
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.protocol.api import OutputScore, Score
from scorer.scoring.probabilities import expected_value
from scorer.tables.records import matches
from scorer.tables.table import Row

_MISTAKES_KEPT = 25


class Mistake(NamedTuple):
    # The log-odds of the choice over the gold label, or the distance from the gold rating or tags.
    size: float
    number: int
    row: Row
    gold: str
    score: Score | OutputScore

    def keep_if_among(self, largest: list["Mistake"]) -> None:
        """`largest` is a heap."""
        push = heapq.heappush if len(largest) < _MISTAKES_KEPT else heapq.heappushpop
        push(largest, self)


class _Numbers:
    def __init__(self) -> None:
        self.rows = 0
        self._values: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, numbers: dict[str, float]) -> None:
        self.rows += 1
        for name, value in numbers.items():
            self._values[name].append(value)

    def columns(self) -> Columns:
        """Only those that every row has."""
        return {k: np.frombuffer(v) for k, v in self._values.items() if len(v) == self.rows}


class Evaluation:
    meanings = METRICS

    def __init__(self, labelled: Labelled, positive: str | None = None) -> None:
        self.labelled = labelled
        self.tally = Tally()
        self.positive = _positive_label(labelled, positive)
        # Two numbers are mostly a flag, whose mistakes differ only in confidence.
        self.is_rated = len(labelled.scale) > 2
        self.can_abstain = False
        self.mistaken = self._examples = self._unlabelled = 0
        self._indices = {label: index for index, label in enumerate(labelled.labels or ())}
        self._scored, self._judged = _Numbers(), _Numbers()  # The second have a gold label.
        self._mistakes: list[Mistake] = []

    def add(self, row: Row, outcome: Outcome) -> None:
        if self.labelled.is_example(row, outcome):
            self._examples += 1
            return
        if self.labelled.is_unlabelled(row):
            self._unlabelled += 1
            return
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            truth = self.labelled.truth(row) if self.labelled.reading else None
        except ScorerError as error:
            self.tally.add(row.number, error.message)
            return
        self.tally.add(row.number, None, outcome.warnings)
        self.can_abstain |= outcome.abstained is not None
        if truth:
            self._judge(row, outcome, truth)
        else:
            if not outcome.candidates:
                raise ScorerError("Perplexity needs whole replies. Choose another --output.")
            only = outcome.candidates[0]
            self._scored.add({"logprob": only.logprob, "greedy_rate": only.is_greedy})

    def _judge(self, row: Row, score: Score, truth: Truth) -> None:
        numbers: dict[str, float] = {"coverage": not score.abstained}
        size = 0.0
        if truth.label is not None:
            logs = metrics.label_logs(score, self.labelled.task)
            self._judged.add(self._label_numbers(score, truth.label, logs))
            size = logs[score.choice] - logs.get(truth.label, min(logs.values()))
        if truth.rating is not None and (mean := expected_value(score.probabilities)) is not None:
            numbers |= {"rating": truth.rating, "expected": mean}
            if self.is_rated:
                size = abs(mean - truth.rating)
        self._scored.add(numbers)
        if self.is_rated or truth.label not in (None, score.choice):
            self.mistaken += 1
            gold = f"{truth.rating:g}" if truth.label is None else truth.label
            Mistake(size, row.number, row, gold, score).keep_if_among(self._mistakes)

    def _label_numbers(self, score: Score, gold: str, logs: dict[str, float]) -> dict[str, float]:
        task, shares = self.labelled.task, score.probabilities
        numbers: dict[str, float] = {
            "accuracy": score.choice == gold,
            "answered": not score.abstained,
        }
        if self._indices:
            numbers |= {"gold": self._indices[gold], "chosen": self._indices[score.choice]}
        if task.top_candidates:
            return numbers  # The rest need every label's probability.
        squares = math.fsum((p - (label == gold)) ** 2 for label, p in shares.items())
        numbers |= {
            "nll": -logs[gold],
            "brier": squares / 2 if self.positive else squares,  # As scikit-learn scales it.
            "confidence": shares[score.choice],
        }
        if raw := {entry.candidate: entry.logprob for entry in score.candidates}:
            numbers["acc"] = max(raw, key=raw.__getitem__) == gold
            best = max(raw, key=lambda label: raw[label] / task.scored_length(label))
            numbers["acc_norm"] = best == gold
        if self.positive:
            (negative,) = logs.keys() - {self.positive}
            numbers["positive"] = gold == self.positive
            numbers["log_odds"] = logs[self.positive] - logs[negative]
        return numbers

    def summary(self, model: str) -> dict[str, Any]:
        """What `scorer eval --json` prints. A metric that does not apply is None."""
        labelled, judged = self.labelled, self.judged()
        summary: dict[str, Any] = {
            "model": model,
            "rows": self.tally.rows,
            "errors": self.tally.errors,
            "examples_left_out": self._examples,
            "unlabelled_left_out": self._unlabelled,
            "between_labels": self._scored.rows - self._judged.rows if labelled.scale else None,
            "label_column": labelled.task.label if labelled.reading else None,
            "labels_read_as": labelled.reading,
            "labels": labelled.labels,
            "positive_label": self.positive,
            **dict.fromkeys(METRICS),
        }
        intervals: dict[str, tuple[float, float]] = {}
        for columns in (self._scored.columns(), judged):
            found, around = measure(columns)
            summary |= found
            intervals |= around
        roc = roc_of(judged)
        for rate, at in RECALL_RATES.items():
            point = roc.at(rate) if roc else None
            summary[f"threshold_{at}"] = point.threshold if point else None
            summary[f"log_odds_{at}"] = point.log_odds if point else None
        summary |= dict.fromkeys(("confusion", "per_label"))
        if "gold" in judged:
            matrix = np.zeros([len(self._indices)] * 2, int)
            np.add.at(matrix, (judged["gold"].astype(int), judged["chosen"].astype(int)), 1)
            summary["confusion"] = matrix.tolist()
            summary["per_label"] = per_label(list(self._indices), summary["confusion"])
        return summary | {"intervals": intervals, "warnings": dict(self.tally.warnings)}

    def judged(self) -> Columns:
        """The numbers of the rows whose gold value is a label."""
        return self._judged.columns()

    def mistakes(self) -> list[Mistake]:
        """The largest first."""
        return sorted(self._mistakes, reverse=True)


def _positive_label(labelled: Labelled, asked: str | None) -> str | None:
    labels, highest = labelled.labels or [], labelled.task.window_label()
    if asked is None:
        return None if len(labels) != 2 else highest or labels[1]
    if len(labels) != 2 or len(found := matches(asked, labels)) != 1:
        raise ScorerError(f"--positive {quoted(asked)} must be one of a task's two fixed labels.")
    return found[0]
