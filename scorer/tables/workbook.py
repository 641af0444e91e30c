"""Chooses a workbook's sheet, and gives its rows as they look. The sheet is held in memory."""

import functools
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from scorer.errors import quoted
from scorer.tables import limits
from scorer.tables.grid import (
    HEADER_WITHIN,
    Header,
    Line,
    find_header,
    grid_source,
    is_blank,
    without_blank_end,
)
from scorer.tables.records import Source, Unreadable, Valueless, Wanted, matches
from scorer.tables.sheets.archive import Archive
from scorer.tables.sheets.ods import ods_sheets
from scorer.tables.sheets.sheet import Merge, Sheet, SheetRow, Shown, is_empty
from scorer.tables.sheets.xls import xls_sheets
from scorer.tables.sheets.xlsb import xlsb_sheets
from scorer.tables.sheets.xlsx import xlsx_sheets


def workbook(path: Path, wanted: Wanted, name: str | None, names: Sequence[str] | None) -> Source:
    """`name` is the sheet's and `names` are the columns', if the user gave them."""
    with _as_unreadable():
        kind, sheets = _sheets(path)
        named = matches(name, (sheet.name for sheet in sheets)) if name is not None else []
        if name is not None and not named:
            raise Unreadable(f"It has no sheet {quoted(name)}, only {_listed(sheets)}.")
        grids = [
            _Grid(sheet, wanted, names, is_xlsx=kind == "xlsx")
            for sheet in sheets
            if sheet.is_visible or sheet.name in named
        ]
    grid = _chosen([grid for grid in grids if name is None or grid.sheet.name in named])
    source = grid_source(grid.lines, grid.header, wanted)
    rivals = [other for other in grids if other is not grid and other.sheet.is_visible]
    leads = grid.sheet.is_visible and all(r.header.known < grid.header.known for r in rivals)
    return replace(source, is_release_default=leads)


def _sheets(path: Path) -> tuple[str, list[Sheet]]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return "xls", xls_sheets(path)
    archive = Archive(path)
    if "xl/workbook.xml" in archive:
        return "xlsx", xlsx_sheets(archive)
    if "xl/workbook.bin" in archive:
        return "xlsb", xlsb_sheets(archive)
    if "content.xml" in archive:
        return "ods", ods_sheets(archive)
    raise Unreadable("It is a zip file and not a workbook. Unpack it, and give the file inside.")


def _chosen(grids: list["_Grid"]) -> "_Grid":
    if not grids:
        raise Unreadable("It has no visible sheet. Name one with --sheet.")
    fitting = [grid for grid in grids if grid.header.fits and grid.has_rows]
    if len(fitting) > 1:
        sheets = _listed([grid.sheet for grid in fitting])
        raise Unreadable(f"The sheets {sheets} all have the columns. Choose one with --sheet.")
    # If none fits, the nearest is the one whose columns the message should list.
    return max(fitting or grids, key=lambda grid: (grid.header.known, bool(grid.header.names)))


class _Grid:
    """A sheet of which only the top is read until its rows are needed."""

    def __init__(
        self, sheet: Sheet, wanted: Wanted, names: Sequence[str] | None, is_xlsx: bool
    ) -> None:
        self.sheet, self._is_xlsx = sheet, is_xlsx
        rows = (row for row in sheet.read() if isinstance(row, SheetRow))
        first = list(islice(rows, HEADER_WITHIN + 1))
        top = [row for row in first if not all(map(is_blank, row.cells))]
        starts = (next(at for at, c in enumerate(row.cells) if not is_empty(c)) for row in top)
        self._left = min(starts, default=0)
        right = max((len(row.cells) for row in top), default=0)
        self.header: Header = find_header((self._line(r.cells, right) for r in top), wanted, names)
        self.has_rows = len(first) > self.header.position + 1
        self._header_row = top[self.header.position].number if top and not names else -1
        # What lies beside the table, such as a stray cell, is in no column.
        self._right = self._left + len(without_blank_end(self.header.names))
        if names and top and len(top[0].cells) > self._right:
            raise Unreadable(
                f"--columns names {len(names)}, and the first row of {quoted(sheet.name)} has "
                f"{len(top[0].cells) - self._left} cells."
            )

    def lines(self) -> Iterator[Line]:
        """Those below the header."""
        rows, changed = self._rows
        for number, cells in rows.items():
            yield self._line(cells, self._right, number in changed)

    def _line(self, cells: list[Any], right: int, is_revised: bool = False) -> Line:
        cells = cells[self._left : right]
        cells += [""] * (right - self._left - len(cells))
        kinds = set(map(type, cells))
        if Shown in kinds:
            cells = [str(cell) if type(cell) is Shown else cell for cell in cells]
        is_revised = is_revised or Shown in kinds or (Valueless in kinds and not self._is_xlsx)
        return Line(cells, is_revised=is_revised)

    @functools.cached_property
    def _rows(self) -> tuple[dict[int, list[Any]], set[int]]:
        """Those below the header by their numbers, and which of them a merge has changed."""
        rows: dict[int, list[Any]] = {}
        merges = []
        with _as_unreadable():
            for found in self.sheet.read():
                if isinstance(found, Merge):
                    merges.append(found)
                elif found.number > self._header_row:
                    rows[found.number] = found.cells[: self._right]
                    limits.check_cells(len(rows) * self._right)
        return rows, _spread(merges, rows, self._right)


def _spread(merges: list[Merge], rows: dict[int, list[Any]], width: int) -> set[int]:
    """Gives each cell of a merge its value, and returns the rows that changed.

    Only rows that hold something of their own: the others are part of the row above."""
    numbers, changed, size = sorted(rows), set(), 0
    for top, left, bottom, right in merges:
        first, right = rows.get(top, []), min(right, width - 1)
        if left >= len(first) or is_empty(value := first[left]):
            continue
        covered = numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]
        if len(covered) == 1 and sum(not is_empty(cell) for cell in first) == 1:
            continue  # A heading across the table.
        limits.check_cells(size := size + len(covered) * (right + 1 - left))
        for number in covered:
            cells = rows[number]
            cells += [""] * (right + 1 - len(cells))
            if cells[left : right + 1] != (spread := [value] * (right + 1 - left)):
                changed.add(number)
            cells[left : right + 1] = spread
    return changed


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, ParseError, LookupError, ValueError, RuntimeError, struct.error) as error:
        raise Unreadable(f"It is not a workbook that can be opened: {error}.") from None


def _listed(sheets: Sequence[Sheet]) -> str:
    return ", ".join(quoted(sheet.name) for sheet in sheets)
