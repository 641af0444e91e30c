"""Excel's XML workbooks: ECMA-376, part 1, section 18."""

import functools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element

from scorer.tables import limits
from scorer.tables.records import Unreadable
from scorer.tables.sheets.archive import Archive, attributes
from scorer.tables.sheets.date_format import iso_text
from scorer.tables.sheets.number_format import cell_value, format_code
from scorer.tables.sheets.sheet import UNCOMPUTED, Merge, Sheet, SheetRow, error_cell, put

_ESCAPE = re.compile(r"_x(00[0-9A-Fa-f]{2})_")  # For what XML cannot hold, such as _x000D_.
_DIGITS = "0123456789"


def xlsx_sheets(archive: Archive) -> list[Sheet]:
    book, parts = _Book(archive), archive.linked_parts("workbook.xml")
    return [
        Sheet(
            entry["name"],
            entry.get("state", "visible") == "visible",
            functools.partial(book.read, parts.get(entry["id"], "")),
        )
        for entry in map(attributes, archive.elements("xl/workbook.xml", "sheet"))
    ]


class _Book:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._strings = list(map(_text, archive.elements("xl/sharedStrings.xml", "si")))
        self._from_1904 = any(
            settings.get("date1904") in ("1", "true")
            for settings in archive.elements("xl/workbook.xml", "workbookPr")
        )
        custom: dict[int, str] = {}
        self._codes: dict[str, str] = {}  # By style.
        for group in archive.elements("xl/styles.xml", "numFmts", "cellXfs"):
            for style, entry in enumerate(group):
                number = int(entry.get("numFmtId", 0))
                if group.tag == "numFmts":
                    custom[number] = entry.get("formatCode", "General")
                else:
                    self._codes[str(style)] = format_code(number, custom)

    def read(self, part: str) -> Iterator[SheetRow | Merge]:
        """A row or cell that does not give its place follows the one before it."""
        row = 0
        for element in self._archive.elements(part, "row", "mergeCell"):
            if element.tag == "mergeCell":
                corners = element.attrib["ref"].split(":")
                yield Merge(*_place(corners[0]), *_place(corners[-1]))
                continue
            row, column = int(element.get("r", row + 1)), 0
            if row > limits.SHEET_ROWS:
                raise Unreadable(
                    f"It has more than {limits.SHEET_ROWS:,} rows, which is the limit for a "
                    "sheet. Save them as CSV."
                )
            cells: list[Any] = []
            for cell in element:
                column = _column(cell.get("r", "").rstrip(_DIGITS)) or column + 1
                if len(cell):
                    put(cells, column - 1, self._value(cell))
            if cells:
                yield SheetRow(row - 1, cells)

    def _value(self, cell: Element) -> Any:
        kind, stored = cell.get("t"), cell.findtext("v")
        if (inline := cell.find("is")) is not None:
            return _text(inline)
        if kind == "e":
            return error_cell(stored)
        if kind in ("str", "inlineStr") and stored is not None:
            return _unescaped(stored)
        if not stored:
            return "" if cell.find("f") is None else UNCOMPUTED
        match kind:
            case "s":
                return self._strings[int(stored)]
            case "b":
                return stored not in ("0", "false")
        try:
            if kind == "d":
                return iso_text(datetime.fromisoformat(stored.removesuffix("Z")))
            number = float(stored)
        except ValueError:  # Some writers do not mark their text as text.
            return stored
        return cell_value(number, self._codes.get(cell.get("s", "0"), "General"), self._from_1904)


def _text(string: Element) -> str:
    """Its runs joined, without the guides to their pronunciation."""
    runs = (run.text if run.tag == "t" else run.tag == "r" and run.findtext("t") for run in string)
    return _unescaped("".join(text for text in runs if text))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


def _place(reference: str) -> tuple[int, int]:
    letters = reference.rstrip(_DIGITS)
    return int(reference[len(letters) :]) - 1, _column(letters) - 1


@functools.lru_cache(maxsize=4096)
def _column(letters: str) -> int:
    """From 1."""
    return sum((ord(c) - ord("@")) * 26**place for place, c in enumerate(letters.upper()[2::-1]))
