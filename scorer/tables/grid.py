"""From rows of cells to records: finds the header, and names each cell."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from scorer.errors import quoted
from scorer.tables import limits
from scorer.tables.records import Record, Source, Unreadable, Valueless, Wanted, loose

HEADER_WITHIN = 50  # Rows, counting those that are not blank.
_OTHER_HEADER = "The row looks like the header of another table. Delete it."


class Line(NamedTuple):
    cells: Sequence[Any]
    problem: str | None = None
    is_revised: bool = False  # As in `Record`.


@dataclass(frozen=True)
class Header:
    names: list[str]
    position: int  # Among the rows that are not blank. -1 if the user gave the names.
    known: int = 0  # How many of the wanted columns it has.
    fits: bool = False  # It has all that are required.
    is_revised: bool = False  # As in `Record`.
    doubt: str | None = None  # Why another reading is as likely.


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line.problem or not all(map(is_blank, line.cells)))


def find_header(lines: Iterable[Line], wanted: Wanted, given: Sequence[str] | None) -> Header:
    """The first row with the required columns. What is above it is a title."""
    if given:
        return Header(list(given), -1, wanted.known_in(given), wanted.fits(given))
    first_lines = islice(filled(lines), HEADER_WITHIN)
    top = [list(map(str, line.cells[: limits.COLUMNS + 1])) for line in first_lines]
    if not top:
        return Header([], 0)
    known = list(map(wanted.known_in, top))
    fitting = [at for at, row in enumerate(top) if wanted.fits(row)]
    if not fitting:  # The nearest, for the message. A data row may match one name by chance.
        tables = (
            at
            for at in range(len(top) - 1)
            if not any(map(_is_title, top[at : at + 2])) and _heads_rows(top, at)
        )
        first = next(tables, 0) if not known[0] else 0
        at = known.index(max(known)) if max(known) > max(known[first], 1) else first
        return Header(top[at], at, known[at])

    at, doubt = fitting[0], None
    if _is_title(top[at]):  # A title may be a column's name too.
        for later in fitting[1:]:
            has_more = known[later] > known[at] or later + 1 < len(top)
            if has_more and not _is_title(top[later]) and _heads_rows(top, later):
                doubt = _two_headers(at, later) if later - at > 2 else None
                at = later
                break
    if _follows_rows(top, at):
        if known[0] and not _is_title(top[0]):  # A table that lacks a column, and then another.
            return Header(top[0], 0, known[0])
        if known[at] == 1:
            doubt = _two_headers(0, at)
    has_rival = any(known[n] >= known[at] + (not _is_title(top[at])) for n in fitting if n > at)
    return Header(top[at], at, known[at], True, has_rival, doubt)


def _heads_rows(top: list[list[str]], at: int) -> bool:
    return all(len(below) == len(top[at]) for below in top[at + 1 : at + 3])


def _follows_rows(top: list[list[str]], at: int) -> bool:
    """Whether what is above this row is too much like a table to be a title."""
    widths = [sum(not is_blank(cell) for cell in row) for row in top[: at + 1]]
    return at > 1 and widths[at] > 1 and all(width == widths[at] for width in widths)


def _two_headers(first: int, second: int) -> str:
    return (
        f"Its header may be row {first + 1} or row {second + 1}. Delete what is above the header, "
        "or if it has none, name the columns with --columns."
    )


def grid_source(below: Callable[[], Iterator[Line]], header: Header, wanted: Wanted) -> Source:
    """`below` gives the lines after the header."""
    if header.doubt:
        raise Unreadable(header.doubt)
    limits.check_columns(len(header.names))
    names = without_blank_end(header.names)
    return Source(lambda: _records(below(), header, wanted), names, is_grid=True)


def without_blank_end(cells: Sequence[str]) -> list[str]:
    last = max((at for at, cell in enumerate(cells) if not is_blank(cell)), default=-1)
    return list(cells[: last + 1])


def _records(lines: Iterator[Line], header: Header, wanted: Wanted) -> Iterator[Record]:
    names = without_blank_end(header.names)
    keys, is_renumbered = unique_names(names), header.is_revised
    width, spellings = len(names), dict(zip(map(loose, names), keys, strict=True))
    # A header has several of these. That settles nearly every row at once.
    several = min(sum(map(bool, names)), 2)
    signs = {
        mark + case(name)
        for name in [*names, *wanted.names]
        for case in (str, str.lower, str.title, str.upper)
        for mark in ("", "\ufeff")
        if name
    }
    for cells, problem, is_revised in lines:
        if not problem and all(is_blank(c) and not isinstance(c, Valueless) for c in cells):
            continue
        if width > 1 and len(signs.intersection(cells)) >= several:  # Joined exports?
            again = without_blank_end([str(cell).lstrip("\ufeff") for cell in cells])
            if again == names:
                keys = unique_names(names)
                continue
            if sorted(map(loose, again)) == sorted(spellings):
                keys, is_renumbered = [spellings[loose(name)] for name in again], True
                continue
            if _is_other_header(again, keys, wanted):
                problem, is_revised = _OTHER_HEADER, True
        if not all(map(is_blank, cells[len(header.names) :])):
            problem = problem or (
                f"The row has {len(cells)} cells and the header has {width}. Put quotes around "
                "a cell that holds the delimiter."
            )
        yield Record(dict(zip(keys, cells, strict=False)), problem, is_revised or is_renumbered)


def _is_other_header(cells: list[str], keys: list[str], wanted: Wanted) -> bool:
    """Raises if it is, and the rows below it would be read from the wrong columns."""
    before, after = list(map(loose, keys)), list(map(loose, cells))
    used = set(map(loose, wanted.names))
    if not wanted.fits(cells) or len({*before, *used} & {*after} - {""}) < 2:
        return False
    if any(old != new and old in used for old, new in zip_longest(before, after)):
        raise Unreadable(
            f"It has a second header with other columns: {quoted(', '.join(cells))}. Keep one "
            "table in a file, or give both the same columns."
        )
    return True


def unique_names(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for name in names:
        free = name
        while free in taken:
            copies[name] += 1
            free = f"{name} ({copies[name] + 1})"
        taken[free] = None
    return list(taken)


def _is_title(cells: Sequence[str]) -> bool:
    return sum(not is_blank(cell) for cell in cells) <= 1


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()
