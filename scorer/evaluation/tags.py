"""The metrics of an output that has tags."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from scorer.datasets.tagged import Tagged
from scorer.errors import ScorerError
from scorer.evaluation.confusions import label_figures
from scorer.evaluation.evaluator import Mistake
from scorer.evaluation.metrics import Columns
from scorer.evaluation.uncertainty import bootstrap, share_interval
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.tables.table import Row

TAG_METRICS = {
    "micro_f1": "F1 over all tags together",
    "macro_f1": "F1, averaged over the tags",
    "precision": "Chosen tags that are right",
    "recall": "Gold tags that were chosen",
    "accuracy": "Rows whose tags are all right",
}
RIGHT, MISSED, EXTRA = range(3)  # What may become of a tag that is gold or chosen.


class TagEvaluation:
    """As `Evaluation`. Its outcomes are whole replies."""

    meanings, can_abstain, is_rated = TAG_METRICS, False, False

    def __init__(self, labelled: Tagged, name: str) -> None:
        self.labelled, self._name = labelled, name
        self.tally, self.mistaken = Tally(), 0
        self.numbers = array("q")  # Of the rows that were judged.
        self._indices = {tag: index for index, tag in enumerate(labelled.labels)}
        self._starts, self._cells = array("q", [0]), array("q")
        self._mistakes: list[Mistake] = []

    def add(self, row: Row, outcome: Outcome) -> None:
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            gold = set(self.labelled.gold(row))
        except ScorerError as error:
            self.tally.add(row.number, error.message)
            return
        self.tally.add(row.number, None, outcome.warnings)
        answer = outcome.outputs[self._name]
        chosen = set(answer.choices or ())
        for kind, tags in ((RIGHT, gold & chosen), (MISSED, gold - chosen), (EXTRA, chosen - gold)):
            self._cells.extend(kind * len(self._indices) + self._indices[tag] for tag in tags)
        self._starts.append(len(self._cells))
        self.numbers.append(row.number)
        if gold != chosen:
            self.mistaken += 1
            size = sum(abs(answer.probabilities.get(t, 0) - (t in gold)) for t in gold ^ chosen)
            mistake = Mistake(size, row.number, row, "; ".join(sorted(gold)), answer)
            mistake.keep_if_among(self._mistakes)

    def outcomes(self) -> sparse.csr_array:
        """[rows, kinds * tags]"""
        parts = np.ones(len(self._cells)), np.array(self._cells), np.array(self._starts)
        return sparse.csr_array(parts, shape=(len(self.numbers), 3 * len(self._indices)))

    def row_counts(self) -> NDArray[np.float64]:
        """[rows, kinds]"""
        return np.asarray(self.outcomes() @ np.eye(3).repeat(len(self._indices), axis=0))

    def tags_of(self, index: int, *kinds: int) -> list[str]:
        """Of the row at that place among those judged."""
        cells = sorted(self._cells[self._starts[index] : self._starts[index + 1]])
        found = (divmod(cell, len(self._indices)) for cell in cells)
        return [
            self.labelled.labels[at] for at in sorted(at for kind, at in found if kind in kinds)
        ]

    def summary(self, model: str) -> dict[str, Any]:
        outcomes, rows, labels = self.outcomes(), len(self.numbers), self.labelled.labels
        right, missed, extra = totals = outcomes.sum(axis=0).reshape(3, -1).astype(int)
        found, intervals = tag_figures(totals), {}
        if rows:
            intervals = bootstrap(
                lambda at: tag_figures((np.bincount(at, minlength=rows) @ outcomes).reshape(3, -1)),
                rows,
            )
            found["accuracy"] = 1 - self.mistaken / rows
            intervals["accuracy"] = share_interval(found["accuracy"], rows)
        return {
            "model": model,
            "rows": self.tally.rows,
            "errors": self.tally.errors,
            "labels": labels,
            **dict.fromkeys(TAG_METRICS) | found,
            "per_label": label_figures(labels, right, right + missed, right + extra),
            "intervals": intervals,
            "warnings": dict(self.tally.warnings),
        }

    def judged(self) -> Columns:
        return {}  # A row has no one confidence to plot.

    def mistakes(self) -> list[Mistake]:
        return sorted(self._mistakes, reverse=True)


def tag_figures(totals: NDArray[Any]) -> dict[str, float]:
    """Those that the counts, [kinds, tags], define. As in scikit-learn, but a tag that is neither
    gold nor chosen anywhere has no F1 to average."""
    right, missed, extra = totals
    if not (seen := (size := 2 * right + missed + extra) > 0).any():
        return {}
    found = {
        "micro_f1": 2 * right.sum() / size.sum(),
        "macro_f1": (2 * right[seen] / size[seen]).mean(),
    }
    for name, wrong in (("precision", extra), ("recall", missed)):
        if whole := right.sum() + wrong.sum():
            found[name] = right.sum() / whole
    return {name: float(value) for name, value in found.items()}
