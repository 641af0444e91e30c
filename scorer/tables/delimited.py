"""CSV and TSV, with whichever delimiter the header uses."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from scorer.tables.grid import Line, filled, find_header, grid_source
from scorer.tables.records import Source
from scorer.tables.streams import NOT_TEXT, is_damaged, open_text

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_SAMPLE_ROWS = 20

csv.field_size_limit(2**31 - 1)


def delimited(path: Path, encoding: str, expected: Sequence[str]) -> Source:
    lines = partial(_lines, path, encoding)
    headers = {mark: find_header(lines(mark), expected) for mark in _DELIMITERS}
    delimiter = max(headers, key=lambda mark: (headers[mark].known, len(headers[mark].names)))
    header = headers[delimiter]
    if len(header.names) == 1:  # With one column, a comma is part of the text.
        delimiter = _NO_DELIMITER
    sample = islice(filled(lines(delimiter)), header.position, header.position + _SAMPLE_ROWS)
    # Typed as `a, b, c`: the space belongs to the delimiter. Some leave it out before a quote.
    spaced = all(name.startswith(" ") for name in header.names[1:2]) and all(
        any(cell.startswith(" ") for cell in line.cells[1:]) for line in sample if line.cells[1:]
    )
    read = partial(lines, delimiter, spaced and delimiter != _NO_DELIMITER)
    return grid_source(read, find_header(read(), expected))


def _lines(path: Path, encoding: str, delimiter: str, spaced: bool = False) -> Iterator[Line]:
    with open_text(path, encoding) as file:
        taken: list[str] = []
        put_back: deque[str] = deque()

        def feed() -> Iterator[str]:
            while line := (put_back.popleft() if put_back else file.readline()):
                taken.append(line)
                yield line

        while True:
            try:
                for cells in csv.reader(
                    feed(), delimiter=delimiter, skipinitialspace=spaced, strict=True
                ):
                    yield Line(cells, NOT_TEXT if any(map(is_damaged, taken)) else None)
                    taken.clear()
                return
            except csv.Error:
                # A stray quote must not swallow the rows after it, so they are read again.
                put_back.extendleft(reversed(taken[1:]))
                yield _unquoted(taken[0], delimiter)
                taken.clear()


def _unquoted(line: str, delimiter: str) -> Line:
    cells = re.sub(r"\r?\n?\Z", "", line).split(delimiter)
    if is_damaged(line):
        return Line(cells, NOT_TEXT)
    if delimiter in ("\t", _NO_DELIMITER):  # Such files are often written without any quoting.
        return Line(cells)
    return Line(cells, 'The row has a stray quote. Inside a quoted cell, write " as "".')
