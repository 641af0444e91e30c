"""What a confusion matrix says about each label and each pair. Its rows are the gold labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

WIDEST_MATRIX = 12


class Confusion(NamedTuple):
    rows: int
    gold: str
    choice: str


def per_label(labels: Sequence[str], matrix: list[list[int]]) -> dict[str, dict[str, Any]]:
    """A label that was never chosen has no precision, and one that is never gold no recall."""
    counts = np.array(matrix)
    sums = (counts.diagonal().tolist(), counts.sum(axis=1).tolist(), counts.sum(axis=0).tolist())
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
