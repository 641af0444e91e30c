"""Two runs over the same rows: which is more accurate, how surely, and on which rows."""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorer.errors import ScorerError
from scorer.evaluation import metrics
from scorer.evaluation.labelled import Labelled
from scorer.evaluation.uncertainty import paired_interval, paired_p_value
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.scoring.ratings import expected_value
from scorer.tables.table import ID, Row

# NaN where one does not apply. `choice` is an index among the row's candidates.
_RESULT = np.dtype(
    [(name, float) for name in ("row", "right", "answered", "choice", "rating", "expected")]
)


class Side:
    """One of the two runs. It keeps a few numbers for each row that did not fail."""

    def __init__(self, labelled: Labelled, task_name: str) -> None:
        if not labelled.reading:
            raise ScorerError(
                f"{task_name} has one candidate a row, and so no accuracy to compare. `scorer "
                "eval` gives its perplexity."
            )
        self.labelled, self.task_name, self.model = labelled, task_name, ""
        self.tally = Tally()
        self.failed = array("q")
        self._results = array("d")

    def add(self, row: Row, outcome: Outcome) -> None:
        if self.labelled.is_example(row):
            return
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            label, rating = self.labelled.truth(row)
        except ScorerError as error:
            self.tally.add(row.number, error.message)
            self.failed.append(row.number)
            return
        self.tally.add(row.number, None)
        result = (
            row.number,
            None if label is None else outcome.choice == label,
            not outcome.abstained,
            self.labelled.candidates(row).index(outcome.choice),
            rating,
            expected_value(outcome.probabilities),
        )
        self._results.extend(math.nan if value is None else value for value in result)

    def results(self) -> NDArray[Any]:
        return np.frombuffer(self._results, _RESULT)


class Comparison:
    """Of the rows that both sides scored."""

    def __init__(self, first: Side, second: Side) -> None:
        self.first, self.second = first, second
        one, other = first.results(), second.results()
        _, at_one, at_other = np.intersect1d(one["row"], other["row"], return_indices=True)
        self._one, self._other = one[at_one], other[at_other]
        self._change = self._other["right"] - self._one["right"]
        self._errors = len(np.union1d(first.failed, second.failed))
        self._judged = ~np.isnan(self._change)

    def summary(self) -> dict[str, Any]:
        """What `scorer compare --json` prints, but for the rows that changed."""
        judged = int(self._judged.sum())
        gained, lost = int((self._change > 0).sum()), int((self._change < 0).sum())
        return {
            "rows": len(self._one) + self._errors,
            "errors": self._errors,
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
            entry = {
                "row": row.number,
                "input_id": row.values.get(ID),
                "gold": self.first.labelled.truth(row).label,
                "first": self.first.labelled.candidates(row)[int(one["choice"])],
                "second": self.second.labelled.candidates(same)[int(other["choice"])],
                "right": "second" if other["right"] else "first",
            }
            yield row, entry

    def raise_for_errors(self) -> None:
        for name, side in (("first", self.first), ("second", self.second)):
            try:
                side.tally.raise_for_errors()
            except ScorerError as error:
                raise ScorerError(f"For the {name}, {error.message}") from None

    def _figures(self, side: Side, results: NDArray[Any]) -> dict[str, Any]:
        judged, rated = results[self._judged], bool(side.labelled.scale) and len(results) > 0
        ratings = results["expected"], results["rating"]
        return {
            "task": side.task_name,
            "model": side.model,
            "accuracy": _mean(judged["right"]),
            "coverage": _mean(results["answered"]),
            "accuracy_when_answered": _mean(judged["right"][judged["answered"] == 1]),
            "mae": metrics.mae(*ratings) if rated else None,
            "spearman": metrics.spearman(*ratings) if rated else None,
        }


def _mean(values: NDArray[Any]) -> float | None:
    return float(values.mean()) if len(values) else None
