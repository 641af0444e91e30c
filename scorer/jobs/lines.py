"""The two forms of a job's output. Both are stored formats: later releases must resume them.

A record is the bytes of one row. `mark` reads its number and error, and raises ValueError unless
it is whole. `is_torn` says whether a crash could have left the file's last record as it is.
"""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from scorer.api import Score, score_in
from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.tables.grid import unique_names
from scorer.tables.table import ID, Row

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


class JsonLines:
    header = b""

    def line(self, row: Row, outcome: Outcome) -> bytes:
        reply = outcome if isinstance(outcome, Score) else outcome.reply()
        given_id = {"input_id": row.values[ID]} if ID in row.values else {}
        fields = {"row": row.number, **given_id, **msgspec.to_builtins(reply)}
        return msgspec.json.encode(fields, enc_hook=str) + b"\n"

    def records(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """With their offsets."""
        start = 0
        for line in file:
            if line.strip():
                yield start, line
            start += len(line)

    def mark(self, record: bytes) -> tuple[int, str | None]:
        mark = msgspec.json.decode(record, type=_Mark)
        return mark.row, mark.error.message if mark.error else None

    def outcome(self, record: bytes) -> Outcome:
        if (error := self.mark(record)[1]) is not None:
            return ScorerError(error)
        return score_in(msgspec.json.decode(record))

    def is_torn(self, record: bytes, due: Iterator[Row]) -> bool:
        return not record.endswith(b"\n")

    def missing_end(self, record: bytes) -> bytes:
        return b"" if record.endswith(b"\n") else b"\n"


class Failure(msgspec.Struct):
    message: str


class _Mark(msgspec.Struct):
    row: int
    error: Failure | None = None


class Csv:
    def __init__(
        self,
        columns: Sequence[str],
        labels: Sequence[str] | None,
        with_reply: bool,
        abstains: bool = False,
    ) -> None:
        """`with_reply` adds each whole reply as JSON, from which an evaluation can resume."""
        self._columns, self._labels, self._with_reply = columns, labels, with_reply
        spread = [f"p({label})" for label in labels] if labels else ["probabilities"]
        self._abstains = abstains
        added = ["row", "choice", "probability", *["abstained"] * abstains, *spread]
        added += ["logprob", "candidate_mass", "warnings"]
        added += ["reply"] * with_reply + ["error"]
        self._width = len(columns) + len(added)
        # The input's columns keep their names. Without the mark, Excel misreads UTF-8.
        self.header = codecs.BOM_UTF8 + _record(unique_names([*columns, *added]))

    def line(self, row: Row, outcome: Outcome) -> bytes:
        given = self._given(row)
        if not isinstance(outcome, Score):
            blanks = [None] * (self._width - len(given) - 1)
            return _record([*given, *blanks, outcome.message])
        shares = outcome.probabilities
        scored = (e.logprob for e in outcome.candidates if e.candidate == outcome.choice)
        return _record(
            [
                *given,
                outcome.choice,
                shares[outcome.choice],
                *[outcome.abstained] * self._abstains,
                *([shares[label] for label in self._labels] if self._labels else [shares]),
                next(scored, None),
                outcome.candidate_mass,
                " ".join(warning.code for warning in outcome.warnings),
                *[outcome] * self._with_reply,
                None,
            ]
        )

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

    def mark(self, record: bytes) -> tuple[int, str | None]:
        row, _, probability, *_, error = self._cells(record)[len(self._columns) :]
        if not (probability or record.endswith(b"\n")):
            raise ValueError("The error may have been longer.")
        return int(row), error or None

    def outcome(self, record: bytes) -> Outcome:
        *_, reply, error = self._cells(record)
        return ScorerError(error) if error else score_in(msgspec.json.decode(reply))

    def is_torn(self, record: bytes, due: Iterator[Row]) -> bool:
        """A stray quote makes all later rows look like one unfinished cell. So a torn record has
        no line ends but those in the cells of the row that was due."""
        if b"\n" not in record:
            return True
        if (row := next(due, None)) is None:
            return False
        given = _record(self._given(row)).removesuffix(b"\r\n")
        same = os.path.commonprefix([record, given])  # noqa: RUF071 (bytes, not paths)
        return (b"\r\n" if same == given else b"\n") not in record[len(same) :]

    def missing_end(self, record: bytes) -> bytes:
        return {b"\n": b"", b"\r": b"\n"}.get(record[-1:], b"\r\n")

    def _given(self, row: Row) -> list[Any]:
        return [*(row.cells.get(column) for column in self._columns), row.number]

    def _cells(self, record: bytes) -> list[str]:
        try:
            (cells,) = csv.reader(io.StringIO(record.decode(), newline=""), strict=True)
        except csv.Error as error:
            raise ValueError(error) from None
        if len(cells) != self._width or record.count(b'"') % 2:
            raise ValueError("It is not one row.")
        return cells


def _record(cells: Sequence[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, cells))
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
