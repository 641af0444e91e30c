"""CSV and TSV, with whichever delimiter the header uses."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from scorer.tables import limits
from scorer.tables.grid import Header, Line, filled, find_header, grid_source
from scorer.tables.input_file import InputFile
from scorer.tables.records import Source, Unreadable, Wanted
from scorer.tables.streams import NOT_TEXT, TextFile
from scorer.text.charset import is_damaged

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_FENCE = re.compile(r"(`{3,}|~{3,}) ?(csv|tsv|text|txt|plaintext)?", re.IGNORECASE)
_SAMPLE_ROWS = 20
_ADVICE = " If those are split wrongly, name the --delimiter or the --format."
_AMBIGUOUS_QUOTE = (
    'A quote (") joins {} lines that each look like a row. Pass --format tsv if they are rows, or '
    "--format csv if they are one cell."
)

csv.field_size_limit(2**31 - 1)


def delimited(text: TextFile, wanted: Wanted, file: InputFile) -> Source:
    lines = partial(_lines, text, file.format)
    marks = file.delimiter or ("\t" if file.format == "tsv" else _DELIMITERS)
    headers = {mark: find_header(lines(mark), wanted, file.columns) for mark in marks}

    def merit(mark: str) -> tuple[int, ...]:
        header = headers[mark]
        if file.columns:
            widths = [len(line.cells) for line in islice(filled(lines(mark)), _SAMPLE_ROWS)]
            return widths.count(len(header.names)), sum(widths)
        return header.fits, header.known, len(header.names)

    delimiter = max(marks, key=merit)
    header = headers[delimiter]
    if len(header.names) == 1 and len(marks) > 1:  # With one column, a comma is part of the text.
        delimiter = _NO_DELIMITER
    start = max(header.position, 0)
    sample = islice(filled(lines(delimiter)), start, start + _SAMPLE_ROWS)
    # Typed as `a, b, c`: the space belongs to the delimiter. Some leave it out before a quote.
    spaced = all(
        any(cell.startswith(" ") for cell in line.cells[1:]) for line in sample if line.cells[1:]
    ) and (bool(file.columns) or all(name.startswith(" ") for name in header.names[1:2]))
    read = partial(lines, delimiter, spaced and delimiter not in (_NO_DELIMITER, " "))
    header = find_header(read(), wanted, file.columns)
    fenced = any(map(_is_fence, islice(filled(read()), max(header.position, 0))))
    source = grid_source(lambda: _below(read(), header, fenced), header, wanted)
    return replace(source, advice=_ADVICE * (len(header.names) == 1))


def _below(lines: Iterator[Line], header: Header, fenced: bool) -> Iterator[Line]:
    """A table that was copied from Markdown ends at its fence. What follows that is prose."""
    rows = islice(filled(lines), header.position + 1, None)
    for line in rows:
        if not (_is_fence(line) and (fenced or len(header.names) > 1)):
            yield line
        elif fenced:
            if any(map(_is_fence, rows)):
                raise Unreadable("It has several Markdown code blocks. Keep one, or join them.")
        elif following := next(rows, None):  # With no opening fence, only the last line is one.
            yield from (line, following)


def _is_fence(line: Line) -> bool:
    return len(line.cells) == 1 and bool(_FENCE.fullmatch(line.cells[0].strip()))


def _lines(
    text: TextFile, kind: str | None, delimiter: str, spaced: bool = False
) -> Iterator[Line]:
    """`kind` is "csv" or "tsv" if the user gave it."""
    unread = text.lines()
    taken: list[str] = []
    put_back: deque[str] = deque()

    def feed() -> Iterator[str]:
        length = 0
        while line := (put_back.popleft() if put_back else next(unread, "")):
            length = len(line) + (length if taken else 0)
            taken.append(line)
            if length > limits.ROW_CHARACTERS:  # No cell is so long, so its quote is a stray one.
                raise csv.Error
            yield line

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=spaced, strict=True
            ):
                problem = NOT_TEXT if any(map(is_damaged, taken)) else None
                if delimiter == "\t" and kind != "csv" and _joins_rows(taken, len(cells)):
                    if kind == "tsv":
                        raise csv.Error
                    problem = problem or _AMBIGUOUS_QUOTE.format(len(taken))
                yield Line(cells, problem)
                taken.clear()
            return
        except csv.Error:
            # A stray quote must not swallow the rows after it, so they are read again.
            put_back.extendleft(reversed(taken[1:]))
            yield _unquoted(taken[0], delimiter)
            taken.clear()


def _joins_rows(lines: list[str], width: int) -> bool:
    """TSV is often written without quoting, so two quotes on different lines may be just text."""
    return min(len(lines), width) > 1 and all(
        line.count("\t") == width - 1 for line in lines if line.strip()
    )


def _unquoted(line: str, delimiter: str) -> Line:
    cells = re.sub(r"\r?\n?\Z", "", line).split(delimiter)
    if is_damaged(line):
        return Line(cells, NOT_TEXT)
    if delimiter in ("\t", _NO_DELIMITER):  # Such files are often written without any quoting.
        return Line(cells)
    return Line(cells, 'The row has a stray quote. Inside a quoted cell, write " as "".')
