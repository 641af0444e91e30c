"""scikit-learn's `X` and `y`, as a task's rows and gold values."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.multiclass import check_classification_targets

from scorer.tables.table import Row

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def names_in(table: Any) -> list[str] | None:
    """A DataFrame's columns."""
    return list(map(str, table.columns)) if hasattr(table, "columns") else None


def rows_in(X: Any, columns: list[str] | None = None) -> tuple[list[Row], list[str]]:
    """Also gives their columns. A DataFrame that has `columns` may have them in any order."""
    if isinstance(X, str | bytes) or sparse.issparse(X):
        raise ValueError("X must be a list of texts, or a DataFrame whose columns hold texts.")
    names, cells = names_in(X), np.asarray(X if hasattr(X, "shape") else list(X), object)
    cells = cells[:, None] if cells.ndim == 1 else cells
    width = cells.shape[1]
    columns = (
        columns or names or (["text"] if width == 1 else [f"text {n + 1}" for n in range(width)])
    )
    if names and set(columns) <= set(names):
        cells = cells[:, [names.index(column) for column in columns]]
    elif width != len(columns) or (names and width > 1):
        raise ValueError(f"X must have the columns {columns}, and has {names or width}.")
    if len(set(columns)) < len(columns):
        raise ValueError(f"X has two columns of one name: {columns}.")
    values = (dict(zip(columns, map(_text, line), strict=True)) for line in cells)
    return [Row(number, {}, each) for number, each in enumerate(values, 1)], columns


@dataclass(frozen=True)
class Targets:
    form: Literal["labels", "lists", "flags"]  # The last two are tags.
    classes: NDArray[Any]
    gold: list[Any]  # For each row, the name of its class, or a list of its tags' names.


def targets_in(y: Any) -> Targets:
    names = names_in(y)
    y = y.toarray() if sparse.issparse(y) else y
    rows = list(np.asarray(y) if hasattr(y, "shape") else y)
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
        rows = [row[0] for row in rows]
    if not any(isinstance(row, _COLLECTIONS) for row in rows):
        if (
            place := next((at for at, row in enumerate(rows) if _is_missing(row)), None)
        ) is not None:
            raise ValueError(f"y has no label at place {place}.")
        check_classification_targets(labels := np.array(rows))
        return Targets("labels", np.unique(labels), list(map(str, labels)))
    rows = [list(r) if isinstance(r, _COLLECTIONS) else [] if _is_missing(r) else [r] for r in rows]
    if len(set(map(len, rows))) == 1 and all(cell in (0, 1) for row in rows for cell in row):
        classes = np.array(names or range(len(rows[0])))
        return Targets("flags", classes, [list(map(str, classes[np.array(r, bool)])) for r in rows])
    if names and len(names) > 1:
        raise ValueError("y has several columns, so each must be a tag, with 1 or 0 in every row.")
    classes = MultiLabelBinarizer().fit(rows).classes_
    return Targets("lists", classes, [list(map(str, row)) for row in rows])


def _is_missing(cell: Any) -> bool:
    """pandas' NA is neither equal to itself nor unequal."""
    return cell is None or str(cell == cell) != "True"


def _text(cell: Any) -> str:
    if isinstance(cell, (*_COLLECTIONS, dict, bytes)):
        raise ValueError(f"X must hold texts, and has a {type(cell).__name__}.")
    return "" if _is_missing(cell) else str(cell)
