"""From rows of cells to records: finds the header, and names each cell."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from scorer.tables.records import Record, Source, Valueless, loose

HEADER_WITHIN = 50  # Rows, counting those that are not blank.


class Line(NamedTuple):
    cells: Sequence[Any]
    problem: str | None = None


@dataclass(frozen=True)
class Header:
    names: list[str]
    position: int
    known: int  # How many of the expected columns it has.


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line.problem or not all(map(is_blank, line.cells)))


def find_header(lines: Iterable[Line], expected: Sequence[str]) -> Header:
    """The first row that names the most expected columns. What is above it is a title."""
    wanted = set(map(loose, expected))
    best = Header([], 0, 0)
    top = list(islice(filled(lines), HEADER_WITHIN))
    for position, line in enumerate(top):
        names = [str(cell) for cell in line.cells]
        known = len(wanted & {loose(name) for name in names if len(name) < 1000})
        # A title may be a column's name too. It yields to a row as wide as those below it.
        heads_rows = not _is_title(names) and all(
            len(below.cells) == len(names) for below in top[position + 1 : position + 3]
        )
        replaces_title = known == best.known and heads_rows and _is_title(best.names)
        if not position or known > best.known or replaces_title:
            best = Header(names, position, known)
    return best


def grid_source(lines: Callable[[], Iterator[Line]], header: Header) -> Source:
    names = list(header.names)
    while names and is_blank(names[-1]):
        names.pop()
    keys, width = unique_names(names), len(names)

    def records() -> Iterator[Record]:
        below = lines()
        deque(islice(filled(below), header.position + 1), maxlen=0)
        for cells, problem in below:
            if not problem and all(is_blank(c) and not isinstance(c, Valueless) for c in cells):
                continue
            if width > 1 and cells and [str(cells[0]).lstrip("\ufeff"), *cells[1:width]] == names:
                continue  # The header again, where two exports were joined.
            if not all(map(is_blank, cells[len(header.names) :])):
                problem = problem or (
                    f"The row has {len(cells)} cells and the header has {width}. Put quotes around "
                    "a cell that holds the delimiter."
                )
            yield Record(dict(zip(keys, cells, strict=False)), problem)

    return Source(records, names, is_grid=True)


def unique_names(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        free, copy = name, 1
        while free in taken:
            copy += 1
            free = f"{name} ({copy})"
        taken[free] = None
    return list(taken)


def _is_title(cells: Sequence[str]) -> bool:
    return all(map(is_blank, cells[1:]))


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()
