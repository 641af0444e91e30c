"""Excel's binary workbooks. The records are those of [MS-XLSB], section 2.4."""

import functools
import struct
from collections.abc import Iterator
from typing import IO, Any

from xlrd import error_text_from_code

from scorer.tables.sheets.archive import Archive
from scorer.tables.sheets.number_format import cell_value, format_code
from scorer.tables.sheets.sheet import Merge, Sheet, SheetRow, error_cell, put

_ROW, _SHARED_STRING, _FORMAT, _STYLE, _SETTINGS, _SHEET, _MERGE = 0, 19, 44, 47, 153, 156, 176
_CELL_STYLES_BEGIN = 617
# A cell's record, as a constant and as a formula's result.
_BLANK, _STRING_INDEX, _RICH_TEXT = 1, 7, 62
_ERRORS, _TRUTHS, _NUMBERS, _TEXTS = (3, 11), (4, 10), (5, 9), (6, 8)
_SHORT_CELLS = range(12, 19)  # As records 1 to 7, but in the column after the last cell's.


def xlsb_sheets(archive: Archive) -> list[Sheet]:
    book, parts, sheets = _Book(archive), archive.linked_parts("workbook.bin"), []
    for kind, data in _records(archive, "xl/workbook.bin"):
        if kind == _SETTINGS:
            book.from_1904 = bool(data[0] & 1)
        elif kind == _SHEET and _integer(data, 8) >= 0:
            link, name = _text(data, 8), _text(data, 12 + 2 * _integer(data, 8))
            sheets.append(
                Sheet(name, not _integer(data), functools.partial(book.read, parts[link]))
            )
    return sheets


class _Book:
    def __init__(self, archive: Archive) -> None:
        self._archive, self.from_1904 = archive, False
        strings = _records(archive, "xl/sharedStrings.bin")
        self._strings = [_text(data, 1) for kind, data in strings if kind == _SHARED_STRING]
        custom: dict[int, str] = {}
        self._codes: dict[int, str] = {}  # By style.
        for kind, data in _records(archive, "xl/styles.bin"):
            if kind == _FORMAT:
                custom[int.from_bytes(data[:2], "little")] = _text(data, 2)
            elif kind == _CELL_STYLES_BEGIN:  # Those before it are the named styles.
                self._codes = {}
            elif kind == _STYLE:
                number = int.from_bytes(data[2:4], "little")
                self._codes[len(self._codes)] = format_code(number, custom)

    def read(self, part: str) -> Iterator[SheetRow | Merge]:
        row, column = SheetRow(0, []), -1
        for kind, data in _records(self._archive, part):
            if kind == _ROW:
                if row.cells:
                    yield row
                row, column = SheetRow(_integer(data), []), -1
            elif kind in _SHORT_CELLS:
                column += 1
                put(row.cells, column, self._value(kind - _SHORT_CELLS[0] + _BLANK, data))
            elif kind < _SHORT_CELLS[0] or kind == _RICH_TEXT:
                column = _integer(data)
                put(row.cells, column, self._value(kind, data[4:]))
            elif kind == _MERGE:
                top, bottom, left, right = struct.unpack_from("<4I", data)
                yield Merge(top, left, bottom, right)
        if row.cells:
            yield row

    def _value(self, kind: int, data: bytes) -> Any:
        """`data` is the cell's style, in four bytes, and then its value."""
        if kind == _STRING_INDEX:
            return self._strings[_integer(data, 4)]
        if kind in _TEXTS or kind == _RICH_TEXT:
            return _text(data, 4 + (kind == _RICH_TEXT))
        if kind in _ERRORS:
            return error_cell(error_text_from_code.get(data[4]))
        if kind in _TRUTHS:
            return bool(data[4])
        if kind == _BLANK:
            return ""
        number = struct.unpack_from("<d", data, 4)[0] if kind in _NUMBERS else _small_number(data)
        code = self._codes.get(int.from_bytes(data[:3], "little"), "General")
        return cell_value(number, code, self.from_1904)


def _small_number(data: bytes) -> float:
    """An RkNumber: 30 bits of an integer or of a double, which may count hundredths."""
    bits = _integer(data, 4)
    number = bits >> 2 if bits & 2 else struct.unpack("<d", struct.pack("<4xi", bits & ~3))[0]
    return float(number / 100 if bits & 1 else number)


def _records(archive: Archive, part: str) -> Iterator[tuple[int, bytes]]:
    if part in archive:
        with archive.open(part) as file:
            while (kind := _varint(file)) is not None:
                yield kind, file.read(_varint(file) or 0)


def _varint(file: IO[bytes]) -> int | None:
    number = 0
    for shift in range(0, 28, 7):
        if not (byte := file.read(1)):
            return None
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return number


def _integer(data: bytes, at: int = 0) -> int:
    return int(struct.unpack_from("<i", data, at)[0])


def _text(data: bytes, at: int) -> str:
    return data[at + 4 : at + 4 + 2 * _integer(data, at)].decode("utf-16-le", "replace")
