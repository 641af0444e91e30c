"""Two runs' tags on the same rows: which has the higher micro-F1, and how surely."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorer.datasets.tagged import Tagged
from scorer.evaluation.tags import EXTRA, MISSED, RIGHT, TagEvaluation, tag_figures
from scorer.evaluation.uncertainty import bootstrap
from scorer.tables.table import ID, Row

_SWAPS = 1999


class TagSide(TagEvaluation):
    """As `Side`."""

    def __init__(self, labelled: Tagged, name: str, task_name: str) -> None:
        super().__init__(labelled, name)
        self.task_name, self.model = task_name, ""


class TagComparison:
    """As `Comparison`. A row is gained if the second makes fewer mistakes on it."""

    def __init__(self, first: TagSide, second: TagSide) -> None:
        self.first, self.second = first, second
        self._numbers, *self._places = np.intersect1d(
            first.numbers, second.numbers, return_indices=True
        )
        self._one, self._other = (
            first.row_counts()[self._places[0]],
            second.row_counts()[self._places[1]],
        )
        self._change = (self._one - self._other)[:, [MISSED, EXTRA]].sum(axis=1)

    def summary(self) -> dict[str, Any]:
        one, other, rows = self._one, self._other, len(self._numbers)
        difference = interval = p_value = None
        if rows:
            difference = _gain(one.sum(axis=0), other.sum(axis=0))
            around = bootstrap(lambda at: {"": _gain(one[at].sum(0), other[at].sum(0))}, rows)
            interval, p_value = around.get("", (difference, difference)), _p_value(one, other)
        return {
            "rows": self.first.tally.rows,
            "errors": self.first.tally.rows - rows,
            "first": _figures(self.first, self._places[0]),
            "second": _figures(self.second, self._places[1]),
            "difference": difference,
            "interval": interval,
            "p_value": p_value,
            "gained": int((self._change > 0).sum()),
            "lost": int((self._change < 0).sum()),
        }

    def changed(self) -> Iterator[tuple[Row, dict[str, Any]]]:
        rows = self.first.labelled.table.rows()
        for at in np.flatnonzero(self._change):
            row = next(row for row in rows if row.number == self._numbers[at])
            one, other = (places[at] for places in self._places)
            entry = {
                "row": row.number,
                "input_id": row.values.get(ID),
                "gold": self.first.tags_of(one, RIGHT, MISSED),
                "first": self.first.tags_of(one, RIGHT, EXTRA),
                "second": self.second.tags_of(other, RIGHT, EXTRA),
                "right": "second" if self._change[at] > 0 else "first",
            }
            yield row, entry

    def raise_for_errors(self) -> None:
        self.first.tally.raise_for_errors()
        self.second.tally.raise_for_errors()


def _figures(side: TagSide, places: NDArray[Any]) -> dict[str, Any]:
    found = tag_figures(side.outcomes()[places].sum(axis=0).reshape(3, -1))
    figures = {name: found.get(name) for name in ("micro_f1", "macro_f1", "precision", "recall")}
    return {"task": side.task_name, "model": side.model, **figures}


def _gain(one: NDArray[Any], other: NDArray[Any]) -> float:
    """In micro-F1, from each side's count of each kind."""
    before, after = (2 * n[RIGHT] / max(n[RIGHT] + n.sum(), 1) for n in (one, other))
    return float(after - before)


def _p_value(one: NDArray[Any], other: NDArray[Any]) -> float:
    """A paired permutation test, two-sided: each row's two answers may change sides."""
    random, steps = np.random.default_rng(0), (other - one)[(other != one).any(axis=1)]
    first, second = one.sum(axis=0), other.sum(axis=0)
    moves = (random.integers(2, size=len(steps)) @ steps for _ in range(_SWAPS))
    seen = abs(_gain(first, second)) - 1e-12
    return (1 + sum(abs(_gain(first + move, second - move)) >= seen for move in moves)) / (
        _SWAPS + 1
    )
