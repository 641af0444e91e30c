"""What every format's reader gives, and how names are compared."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from scorer.errors import ScorerError


class Unreadable(ScorerError):
    """The file as a whole cannot be used. `open_table` adds its name to the message."""


class Valueless(str):
    """A cell that is not empty, but has no value. It is blank to all that do not need one."""

    holds: str

    @classmethod
    def holding(cls, what: str) -> Self:
        cell = cls()
        cell.holds = what
        return cell


def lacking_value(values: dict[str, Any], names: Iterable[str]) -> str | None:
    """The problem, if one of these cells is `Valueless`."""
    for name in names:
        if isinstance(cell := values.get(name), Valueless):
            return f"`{name}` holds {cell.holds}."
    return None


class Record(NamedTuple):
    cells: dict[str, Any]
    problem: str | None = None


@dataclass(frozen=True)
class Source:
    records: Callable[[], Iterator[Record]]  # Each call starts again from the first.
    header: list[str] | None = None  # None where each record names its own fields.
    is_grid: bool = False  # A spreadsheet's cells, which cannot hold a list or null.
    advice: str = ""  # The options to try if a column seems to be missing.


@functools.lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """The same for names that differ only in case, spacing or invisible characters."""
    text = unicodedata.normalize("NFKC", name).casefold()
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", visible).strip()


def matches(name: str, among: Iterable[str]) -> list[str]:
    """The entries equal to `name`, or else those that are loosely so."""
    names = list(among)
    return [n for n in names if n == name] or [n for n in names if loose(n) == loose(name)]
