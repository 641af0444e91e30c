"""Excel workbooks. The format cannot be streamed, so a sheet is held in memory."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from scorer.errors import quoted
from scorer.tables.grid import Line, find_header, grid_source
from scorer.tables.records import Source, Unreadable, Valueless, matches
from scorer.tables.sheet_faults import valueless_cells


def workbook(path: Path, expected: Sequence[str], sheet: str | None) -> Source:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if sheet is not None and not (names := matches(sheet, book.sheet_names)):
                raise Unreadable(
                    f"It has no sheet {quoted(sheet)}, only {_list(book.sheet_names)}."
                )
            sheets = {name: book.get_sheet_by_name(name) for name in names}
    except CalamineError as error:
        raise Unreadable(f"It is not a workbook that can be opened: {error}.") from None
    headers = {name: find_header(_lines(cells, {}), expected) for name, cells in sheets.items()}
    if not headers:
        raise Unreadable("It has no visible sheet. Name one with --sheet.")
    most = max(header.known for header in headers.values())
    best = [name for name, header in headers.items() if header.known == most]
    if most and len(best) > 1:
        raise Unreadable(f"The sheets {_list(best)} all have the columns. Choose one with --sheet.")
    lines = partial(_lines, sheets[best[0]], valueless_cells(path, best[0]))
    return grid_source(lines, headers[best[0]])


def _lines(sheet: CalamineSheet, faults: Mapping[int, Mapping[int, Valueless]]) -> Iterator[Line]:
    """calamine's rows begin at the top, but at the first column that has a value."""
    rows = sheet.iter_rows() if sheet.height else iter(())
    left, last = (sheet.start or (0, 0))[1], max(faults, default=-1)
    for number in count():
        if (cells := next(rows, None)) is None and number > last:
            return
        found = faults.get(number, {})
        padded = enumerate(cells or [""] * sheet.width, left)
        yield Line([found.get(column, _plain(cell)) for column, cell in padded])


def _plain(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return int(cell)  # Excel stores 7 as 7.0.
    return (
        str(cell) if isinstance(cell, datetime.date | datetime.time | datetime.timedelta) else cell
    )


def _list(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))
