"""OpenDocument spreadsheets: ODF 1.3, part 3, section 9."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element

from scorer.tables import limits
from scorer.tables.records import Unreadable
from scorer.tables.sheets.archive import Archive, attributes
from scorer.tables.sheets.date_format import iso_text
from scorer.tables.sheets.number_format import number_or_text
from scorer.tables.sheets.sheet import (
    UNCOMPUTED,
    Merge,
    Sheet,
    SheetRow,
    Shown,
    error_cell,
    is_empty,
    put,
)

_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])|Err:\d+")


def ods_sheets(archive: Archive) -> list[Sheet]:
    """One part holds every sheet, so all are read at once."""
    sheets, hidden_styles = [], set()
    found: list[SheetRow | Merge] = []
    number = size = length = repeated = 0
    for element in archive.elements("content.xml", "style", "table-row", "table"):
        given = attributes(element)
        if element.tag == "style":
            if any(attributes(part).get("display") == "false" for part in element):
                hidden_styles.add(given.get("name"))
        elif element.tag == "table":
            is_visible = given.get("style-name") not in hidden_styles
            sheets.append(Sheet(given.get("name", ""), is_visible, found.__iter__))
            found, number = [], 0
        else:
            copies = int(given.get("number-rows-repeated", 1))
            if cells := _cells(element, number, found):
                limits.check_cells(size := size + copies * len(cells))
                length += sum(len(cell) for cell in cells if isinstance(cell, str))
                limits.check_swelling(archive.size, length)  # A run of spaces is just a count.
                if (repeated := repeated + (copies - 1) * len(cells)) > limits.REPEATED_CELLS:
                    raise Unreadable(
                        f"Its repeated rows stand for {repeated:,} cells, and the limit is "
                        f"{limits.REPEATED_CELLS:,}. Delete the copies, or save the sheet as CSV."
                    )
                found += (SheetRow(number + copy, cells) for copy in range(copies))
            number += copies
    return sheets


def _cells(row: Element, number: int, found: list[SheetRow | Merge]) -> list[Any]:
    """Adds the row's merges to `found`."""
    cells: list[Any] = []
    column = length = 0
    for cell in row:
        given = attributes(cell)
        copies = int(given.get("number-columns-repeated", 1))
        text = _text(cell, number)
        if (length := length + copies * len(text)) > limits.ROW_CHARACTERS:
            raise limits.row_too_long(f"Row {number + 1:,}")
        if not is_empty(value := _value(given, text, len(cell) > 0)):
            limits.check_columns(column + copies)
            for copy in range(copies):
                put(cells, column + copy, value)
            down, across = (int(given.get(f"number-{n}-spanned", 1)) for n in ("rows", "columns"))
            if down * across > 1:
                found.append(Merge(number, column, number + down - 1, column + across - 1))
        column += copies
    return cells


def _value(given: dict[str, str], text: str, has_text: bool) -> Any:
    """`text` is what the cell shows."""
    kind = given.get("value-type")
    if kind == "error" or ("formula" in given and _ERROR.fullmatch(text)):
        return error_cell(text)
    if kind in ("float", "percentage", "currency") and "value" in given:
        return number_or_text(float(given["value"]), " ".join(text.split()))
    if "boolean-value" in given:
        return given["boolean-value"].lower() == "true"
    if "date-value" in given:
        iso = iso_text(datetime.fromisoformat(given["date-value"]))
        return iso if not text or text.startswith(iso[:10]) else Shown(text)
    if "time-value" in given:
        return Shown(text or given["time-value"])
    if "formula" in given and not (kind or has_text):
        return UNCOMPUTED
    return given.get("string-value") or text


def _text(cell: Element, row: int) -> str:
    if sum(map(_spaces, cell.iter("s"))) > limits.ROW_CHARACTERS:
        raise limits.row_too_long(f"Row {row + 1:,}")
    return "\n".join("".join(_pieces(part)) for part in cell if part.tag in ("p", "h"))


def _spaces(run: Element) -> int:
    return max(int(attributes(run).get("c", 1)), 0)


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag == "s":
            yield " " * _spaces(child)
        elif child.tag != "annotation":
            yield from {"tab": "\t", "line-break": "\n"}.get(child.tag) or _pieces(child)
        yield child.tail or ""
