"""A job's output as CSV. Its methods are those that `jsonl_writer` describes."""

import codecs
import csv
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.columns import Layout, choices_logprob, csv_cell, warnings_in
from scorer.jobs.jsonl_writer import Mark, is_same_answer, is_same_number
from scorer.protocol.api import Score
from scorer.tables.table import Row


class CsvWriter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # Without the mark, Excel misreads UTF-8.
        self.header = codecs.BOM_UTF8 + _record(layout.header)

    def line(self, row: Row, outcome: Outcome) -> bytes:
        return _record(self._layout.cells(row, outcome))

    def records(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        start, lines, quotes = len(self.header), [], 0
        for line in file:
            lines.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0:  # Otherwise the line ends inside a cell.
                if (record := b"".join(lines)).strip():
                    yield start, record
                start, lines = start + len(record), []
        if lines:
            yield start, b"".join(lines)

    def mark(self, record: bytes) -> Mark:
        cells = self._added_cells(record)
        if not (record.endswith(b"\n") or any(map(cells.get, self._layout.added.names))):
            raise ValueError("The error may have been longer.")
        return Mark(int(cells["row"]), cells["error"] or None, warnings_in(cells))

    def agrees(self, record: bytes, new: Score) -> bool:
        old, cells = self.outcome(record), self._added_cells(record)
        logprob = cells.get("logprob")
        if "abstained" not in cells and "reply" not in cells:
            new = msgspec.structs.replace(new, abstained=None)
        return (
            isinstance(old, Score)
            and is_same_answer(old, new)
            and is_same_number(float(logprob) if logprob else None, choices_logprob(new))
        )

    def outcome(self, record: bytes) -> Outcome:
        cells = self._added_cells(record)
        return ScorerError(cells["error"]) if cells["error"] else self._layout.added.score(cells)

    def is_torn(self, record: bytes, due: Iterator[Row]) -> bool:
        """A stray quote makes all later rows look like one unfinished cell. So a torn record has
        no line ends but those in the cells of the row that was due."""
        if b"\n" not in record:
            return True
        if (row := next(due, None)) is None:
            return False
        given = _record(self._layout.opening(row)).removesuffix(b"\r\n")
        same = os.path.commonprefix([record, given])  # noqa: RUF071 (bytes, not paths)
        return (b"\r\n" if same == given else b"\n") not in record[len(same) :]

    def missing_end(self, record: bytes) -> bytes:
        return {b"\n": b"", b"\r": b"\n"}.get(record[-1:], b"\r\n")

    def _added_cells(self, record: bytes) -> dict[str, str]:
        added = self._cells(record)[len(self._layout.given) :]
        return dict(zip(self._layout.added_names, added, strict=True))

    def _cells(self, record: bytes) -> list[str]:
        try:
            (cells,) = csv.reader(io.StringIO(record.decode(), newline=""), strict=True)
        except csv.Error as error:
            raise ValueError(error) from None
        if len(cells) != len(self._layout.header) or record.count(b'"') % 2:
            raise ValueError("It is not one row.")
        return cells


def _record(cells: Sequence[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(csv_cell, cells))
    return text.getvalue().encode(errors="replace")
