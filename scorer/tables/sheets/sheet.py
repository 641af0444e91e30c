"""What every workbook's reader gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from scorer.tables import limits
from scorer.tables.records import Valueless

UNCOMPUTED = Valueless.holding(
    "a formula with no stored value, which opening and saving the workbook gives it"
)


class Shown(str):
    """A cell's text, where that is not the value which the file stores."""


class Merge(NamedTuple):
    """Rows and columns count from 0, and both ends belong to it."""

    top: int
    left: int
    bottom: int
    right: int


class SheetRow(NamedTuple):
    number: int  # From 0.
    cells: list[Any]  # From column A to the last that holds something. An empty one is "".


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    read: Callable[[], Iterator[SheetRow | Merge]]


def error_cell(text: str | None) -> Valueless:
    return Valueless.holding(f"the error {text or '#VALUE!'}")


def is_empty(cell: Any) -> bool:
    return cell == "" and not isinstance(cell, Valueless)


def put(cells: list[Any], column: int, value: Any) -> None:
    if not is_empty(value):
        if column >= len(cells):
            limits.check_columns(column + 1)
            cells += [""] * (column + 1 - len(cells))
        cells[column] = value
