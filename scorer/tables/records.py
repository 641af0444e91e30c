"""What every format's reader gives, and how names are compared."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from scorer.errors import ScorerError

ID = "id"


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


NO_LABEL = Valueless.holding("-1, which stands for no label")


def lacking_value(values: dict[str, Any], names: Iterable[str]) -> str | None:
    """The problem, if one of these cells is `Valueless`."""
    for name in names:
        if isinstance(cell := values.get(name), Valueless):
            return f"`{name}` holds {cell.holds}."
    return None


class Record(NamedTuple):
    cells: dict[str, Any]
    problem: str | None = None
    is_revised: bool = False  # scorer 0.1 read it otherwise, or gave it another number.


@dataclass(frozen=True)
class Source:
    records: Callable[[], Iterator[Record]]  # Each call starts again from the first.
    header: list[str] | None = None  # None where each record names its own fields.
    is_grid: bool = False  # A spreadsheet's cells, which cannot hold a list or null.
    advice: str = ""  # The options to try if a column seems to be missing.
    class_names: dict[str, list[str]] = field(default_factory=dict)  # By column, in index order.
    is_release_default: bool = True  # scorer 0.1 chose this sheet or encoding without an option.


@dataclass(frozen=True)
class Wanted:
    """The columns to read. With none required, a table needs one of the optional ones."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    spare: Sequence[str] = ()  # Required ones that a row may end without, such as its last options.

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.optional, ID]))

    def known_in(self, header: Sequence[str]) -> int:
        return len(_found(self.names, header))

    def fits(self, header: Sequence[str]) -> bool:
        if not self.required:
            return bool(_found(self.optional, header))
        return len(_found(self.required, header)) == len(self.required)


def _found(names: Sequence[str], header: Sequence[str]) -> list[str]:
    """A dotted name may lie inside a column."""
    has = {loose(cell) for cell in header if len(cell) < 1000}
    return [name for name in names if has & {loose(name), loose(name.partition(".")[0])}]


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
