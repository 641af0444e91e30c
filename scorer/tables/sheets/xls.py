"""The workbooks of Excel 97 to 2003."""

import functools
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlrd

from scorer.tables.records import Unreadable
from scorer.tables.sheets.number_format import cell_value, format_code
from scorer.tables.sheets.sheet import Merge, Sheet, SheetRow, error_cell, put


def xls_sheets(path: Path) -> list[Sheet]:
    try:
        book = xlrd.open_workbook(
            file_contents=path.read_bytes(),
            logfile=io.StringIO(),
            formatting_info=True,
            ragged_rows=True,
        )
    except Exception as error:  # xlrd meets damage with errors of many kinds.
        raise Unreadable(
            f"It is not a workbook that can be opened: {error}. If it has a password, remove that."
        ) from None
    custom = {key: entry.format_str for key, entry in book.format_map.items() if entry.format_str}
    codes = [format_code(style.format_key, custom) for style in book.xf_list]

    def value(cell: Any) -> Any:
        match cell.ctype:
            case xlrd.XL_CELL_NUMBER | xlrd.XL_CELL_DATE:
                return cell_value(float(cell.value), codes[cell.xf_index], bool(book.datemode))
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_ERROR:
                return error_cell(xlrd.error_text_from_code.get(cell.value))
        return cell.value

    def read(sheet: Any) -> Iterator[SheetRow | Merge]:
        for number in range(sheet.nrows):
            cells: list[Any] = []
            for column, kind in enumerate(sheet.row_types(number)):
                if kind not in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
                    put(cells, column, value(sheet.cell(number, column)))
            if cells:
                yield SheetRow(number, cells)
        for top, below, left, beyond in sheet.merged_cells:
            yield Merge(top, left, below - 1, beyond - 1)

    return [Sheet(s.name, not s.visibility, functools.partial(read, s)) for s in book.sheets()]
