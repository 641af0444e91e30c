"""How large an input may grow. A small file can stand for more than any machine holds."""

from scorer.tables.records import Unreadable

ROW_CHARACTERS = 2**24
COLUMNS = 2**14  # As in a spreadsheet.
SHEET_ROWS = 2**20  # Likewise. It is also the limit for a run of blank lines.
XML_ELEMENTS = 2**19  # In one row of a workbook, which is parsed whole.
SHEET_CELLS = 20_000_000
REPEATED_CELLS = 100_000  # An ods file may give a row once, with a count.
_SWELLING = 200  # Real files pack to a tenth or a twentieth.
_ALWAYS_UNPACKED = 2**25


def row_too_long(place: str) -> Unreadable:
    return Unreadable(
        f"{place} has more than {ROW_CHARACTERS:,} characters, which is the limit for a row. "
        "Shorten it, or split it into rows."
    )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise Unreadable(
            f"It has a row of {count:,} cells, and the limit is {COLUMNS:,}. Keep only the columns "
            "that you need."
        )


def check_cells(count: int) -> None:
    if count > SHEET_CELLS:
        raise Unreadable(
            f"It spans more than {SHEET_CELLS:,} cells, which is the limit for a workbook. Delete "
            "the rows, columns and stray cells that you do not need, or save the sheet as CSV."
        )


def check_swelling(packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, _SWELLING * packed):
        raise Unreadable(
            f"{packed:,} of its bytes unpack to {unpacked:,}, and the limit is {_SWELLING} times "
            "as many. If the rows are sound, save them as CSV or JSON Lines."
        )
