"""A job's output as JSON Lines. Every form is a stored format: later releases must resume it.

A record is the bytes of one row. `mark` raises ValueError unless it is whole. `is_torn` says
whether a crash could have left the file's last record as it is, and `agrees` whether a record that
is no error holds the same answer as a new one.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import msgspec

from scorer.api import Notice, Score, score_in
from scorer.errors import ScorerError
from scorer.jobs.agreement import is_same_answer
from scorer.jobs.backend import Outcome
from scorer.tables.table import ID, Row


class Mark(NamedTuple):
    row: int
    error: str | None
    warnings: list[Notice]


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

    def mark(self, record: bytes) -> Mark:
        mark = msgspec.json.decode(record, type=_Mark)
        return Mark(mark.row, mark.error.message if mark.error else None, mark.warnings)

    def outcome(self, record: bytes) -> Outcome:
        if (error := self.mark(record).error) is not None:
            return ScorerError(error)
        return score_in(msgspec.json.decode(record))

    def agrees(self, record: bytes, new: Any) -> bool:
        old = self.outcome(record)
        return isinstance(old, Score) and is_same_answer(old, new)

    def is_torn(self, record: bytes, due: Iterator[Row]) -> bool:
        return not record.endswith(b"\n")

    def missing_end(self, record: bytes) -> bytes:
        return b"" if record.endswith(b"\n") else b"\n"


class Failure(msgspec.Struct):
    message: str


class _Mark(msgspec.Struct):
    row: int
    error: Failure | None = None
    warnings: list[Notice] = []
