"""What a confusion matrix says about each label and each pair. Its rows are the gold labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WIDEST_MATRIX = 12


class Confusion(NamedTuple):
    rows: int
    gold: str
    choice: str


def per_label(labels: Sequence[str], matrix: list[list[int]]) -> dict[str, dict[str, Any]]:
    counts = np.array(matrix)
    return label_figures(labels, counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0))


def label_figures(labels: Sequence[str], *counts: NDArray[Any]) -> dict[str, dict[str, Any]]:
    """`counts` say how often each label was rightly chosen, gold, and chosen. One that was never
    chosen has no precision, and one that is never gold no recall."""
    sums = [each.tolist() for each in counts]
    return {
        label: {
            "rows": rows,
            "chosen": chosen,
            "precision": right / chosen if chosen else None,
            "recall": right / rows if rows else None,
        }
        for label, right, rows, chosen in zip(labels, *sums, strict=True)
    }


def confusions(labels: Sequence[str], matrix: list[list[int]]) -> list[Confusion]:
    """The commonest first."""
    pairs = [
        Confusion(count, gold, choice)
        for gold, counts in zip(labels, matrix, strict=True)
        for choice, count in zip(labels, counts, strict=True)
        if count and gold != choice
    ]
    return sorted(pairs, key=lambda pair: -pair.rows)
