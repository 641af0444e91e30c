"""A job's output as JSON Lines. Every form is a stored format: later releases must resume it.

A record is the bytes of one row. `mark` reads its number and error, and raises ValueError unless
it is whole. `is_torn` says whether a crash could have left the file's last record as it is.
"""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from scorer.api import Score, score_in
from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.tables.table import ID, Row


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
