"""Two runs over the same rows: which is more accurate, how surely, and on which rows."""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorer.datasets.labelled import Labelled, UnknownLabel
from scorer.errors import ScorerError, quoted
from scorer.evaluation import metrics
from scorer.evaluation.uncertainty import paired_interval, paired_p_value
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.jobs.work import is_rows_own
from scorer.scoring.probabilities import expected_value
from scorer.tables.table import ID, Row

# NaN where one does not apply. `choice` is an index among the row's candidates.
_FIELDS = ("row", "possible", "right", "answered", "choice", "rating", "expected")
_RESULT = np.dtype([(name, float) for name in _FIELDS])


class Side:
    """One of the two runs. It keeps a few numbers for each row.

    A row that it cannot get right counts as wrong: the task lacks the label, or the
    service refuses the row. Left out, such rows would flatter the side that fails on them."""

    def __init__(self, labelled: Labelled, task_name: str) -> None:
        if not labelled.reading:
            raise ScorerError(
                f"{task_name} has one candidate a row, and so no accuracy to compare. `scorer "
                "eval` gives its perplexity."
            )
        self.labelled, self.task_name, self.model = labelled, task_name, ""
        self.unlabelled = 0
        self.problems: dict[int, str] = {}  # By row.
        self.lacks_label: set[int] = set()
        self.tally = Tally()  # Of the scores, for their warnings.
        self._results = array("d")

    def add(self, row: Row, outcome: Outcome) -> None:
        if self.labelled.is_example(row, outcome):
            return
        if self.labelled.is_unlabelled(row):
            self.unlabelled += 1
            return
        if isinstance(outcome, ScorerError):
            self.problems[row.number] = outcome.message
            if is_rows_own(outcome):
                self._keep(row.number, False, False, False, None, None, None)
            return
        self.tally.add(row.number, None, outcome.warnings)
        answer = not outcome.abstained, self.labelled.candidates(row).index(outcome.choice)
        try:
            label, rating = self.labelled.truth(row)
        except ScorerError as error:
            self.problems[row.number] = error.message
            if isinstance(error, UnknownLabel):
                self.lacks_label.add(row.number)
                self._keep(row.number, False, False, *answer, None, None)
            return
        right = None if label is None else outcome.choice == label
        self._keep(row.number, True, right, *answer, rating, expected_value(outcome.probabilities))

    def _keep(self, *result: float | None) -> None:
        self._results.extend(math.nan if value is None else value for value in result)

    def choice(self, row: Row, result: NDArray[Any]) -> str | None:
        index = result["choice"]
        return None if math.isnan(index) else self.labelled.candidates(row)[int(index)]

    def results(self) -> NDArray[Any]:
        return np.frombuffer(self._results, _RESULT)


def check_comparable(first: Labelled, second: Labelled) -> None:
    """Both must find the same rows, and the same right answer in each."""
    if len(totals := {first.table.total, second.table.total}) > 1:
        raise ScorerError(
            f"One task finds {min(totals):,} rows in the file and the other {max(totals):,}, "
            "so they cannot be paired. Keep one table in the file, with one header."
        )
    by_place = {first.reading, second.reading} <= {"indices", "indices_from_1", "letters"}
    if by_place and first.task.label == second.task.label:
        one, other = first.labels or [], second.labels or []
        if moved := next(
            (a for a, b in zip(one, other, strict=False) if a != b and a in other), ""
        ):
            raise ScorerError(
                f"`{first.task.label}` gives each answer by its place, and the tasks list "
                f"{quoted(moved)} in different places. List the labels in the same order."
            )


class Comparison:
    """Of the rows that at least one side could get right."""

    def __init__(self, first: Side, second: Side) -> None:
        self.first, self.second = first, second
        one, other = first.results(), second.results()
        _, at_one, at_other = np.intersect1d(one["row"], other["row"], return_indices=True)
        one, other = one[at_one], other[at_other]
        fair = one["possible"] + other["possible"] > 0
        self._one, self._other = one[fair], other[fair]
        self._change = self._other["right"] - self._one["right"]
        self._left_out = set(np.setdiff1d([*first.problems, *second.problems], self._one["row"]))
        self._judged = ~np.isnan(self._change)

    def summary(self) -> dict[str, Any]:
        """What `scorer compare --json` prints, but for the rows that changed."""
        judged = int(self._judged.sum())
        gained, lost = int((self._change > 0).sum()), int((self._change < 0).sum())
        return {
            "rows": len(self._one) + len(self._left_out),
            "errors": len(self._left_out),
            "unlabelled_left_out": self.first.unlabelled,
            "first": self._figures(self.first, self._one),
            "second": self._figures(self.second, self._other),
            "difference": (gained - lost) / judged if judged else None,
            "interval": paired_interval(gained, lost, judged) if judged else None,
            "p_value": paired_p_value(gained, lost) if judged else None,
            "gained": gained,
            "lost": lost,
        }

    def changed(self) -> Iterator[tuple[Row, dict[str, Any]]]:
        """In order, the rows that just one side has right. It reads the file again."""
        rows = zip(self.first.labelled.table.rows(), self.second.labelled.table.rows(), strict=True)
        for at in np.flatnonzero(np.abs(self._change) == 1):
            one, other = self._one[at], self._other[at]
            row, same = next(pair for pair in rows if pair[0].number == one["row"])
            winner, its_row = (self.second, same) if other["right"] else (self.first, row)
            entry = {
                "row": row.number,
                "input_id": row.values.get(ID),
                "gold": winner.labelled.truth(its_row).label,
                "first": self.first.choice(row, one),
                "second": self.second.choice(same, other),
                "right": "second" if other["right"] else "first",
            }
            yield row, entry

    def raise_for_errors(self) -> None:
        for name, side in (("first", self.first), ("second", self.second)):
            # A label that only one task has is what is being compared, and no mistake.
            failed = [n for n in side.problems if n in self._left_out or n not in side.lacks_label]
            if failed:
                raise ScorerError(
                    f"For the {name}, {len(failed):,} of {side.labelled.table.size:,} rows failed. "
                    f"Row {failed[0]}: {side.problems[failed[0]]}"
                )

    def _figures(self, side: Side, results: NDArray[Any]) -> dict[str, Any]:
        both = self._one["possible"] + self._other["possible"] == 2
        judged, rated = results[self._judged], bool(side.labelled.scale) and both.any()
        ratings = results["expected"][both], results["rating"][both]
        return {
            "task": side.task_name,
            "model": side.model,
            "accuracy": _mean(judged["right"]),
            "cannot_be_right": int((judged["possible"] == 0).sum()),
            "coverage": _mean(results["answered"]),
            "accuracy_when_answered": _mean(judged["right"][judged["answered"] == 1]),
            "mae": metrics.mae(*ratings) if rated else None,
            "spearman": metrics.spearman(*ratings) if rated else None,
        }


def _mean(values: NDArray[Any]) -> float | None:
    return float(values.mean()) if len(values) else None
