"""Finds the cells of an xlsx sheet that hold an error, or a formula that was never computed.

calamine gives both as empty cells, so this reads the sheet's XML.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring, iterparse
from zipfile import BadZipFile, ZipFile, is_zipfile

from scorer.tables.records import Unreadable, Valueless


def valueless_cells(path: Path, sheet: str) -> dict[int, dict[int, Valueless]]:
    """By row, then column, both from 0. Empty for the other formats that calamine opens."""
    found: dict[int, dict[int, Valueless]] = defaultdict(dict)
    if not is_zipfile(path):
        return found
    try:
        with ZipFile(path) as book:
            if "xl/workbook.xml" in book.namelist():
                for row, column, cell in _cells(book, _part(book, sheet)):
                    if holds := _fault(cell):
                        found[row][column] = Valueless.holding(holds)
    except (BadZipFile, ParseError, LookupError, ValueError) as error:
        raise Unreadable(f"It is not a workbook that can be opened: {error}.") from None
    return found


def _part(book: ZipFile, sheet: str) -> str:
    links = fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"] for link in links}
    sheets = fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    fields = {entry.get("name"): entry.attrib for entry in sheets}[sheet]
    target = targets[{key.rpartition("}")[2]: value for key, value in fields.items()}["id"]]
    return "xl/" + target.lstrip("/").removeprefix("xl/")


def _cells(book: ZipFile, part: str) -> Iterator[tuple[int, int, Element]]:
    """A row or cell that does not give its place follows the one before it."""
    row = 0
    with book.open(part) as xml:
        for _, element in iterparse(xml):
            if element.tag.rpartition("}")[2] == "row":
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    column = _column(cell.get("r", "")) or column + 1
                    yield row - 1, column - 1, cell
                element.clear()


def _column(reference: str) -> int:
    letters = reversed(reference.upper().rstrip("0123456789")[:3])
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(letters))


def _fault(cell: Element) -> str | None:
    parts = {child.tag.rpartition("}")[2]: child.text for child in cell}
    if cell.get("t") == "e":
        return f"the error {parts.get('v') or '#VALUE!'}"
    is_text = "is" in parts or (cell.get("t") == "str" and "v" in parts)  # It may be empty.
    if "f" in parts and not parts.get("v") and not is_text:
        return "a formula with no stored value, which opening and saving the workbook gives it"
    return None
