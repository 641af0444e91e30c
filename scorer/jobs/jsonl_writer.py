"""A job's output as JSON Lines. Every writer makes a stored format: later releases must resume it.

A record is the bytes of one row. `mark` raises ValueError unless it is whole. `is_torn` says
whether a crash could have left the file's last record as it is, and `agrees` whether a record that
is no error holds the same answer as a new one.
"""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import msgspec

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.protocol.api import AMONG_EXAMPLES, Notice, Score, has_warning, score_in
from scorer.tables.table import ID, Row

_ROUNDING = 1e-3


class Mark(NamedTuple):
    row: int
    error: str | None
    warnings: list[Notice]


class JsonlWriter:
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


def is_same_number(old: float | None, new: float | None) -> bool:
    """A number that only one side has is no sign of a change."""
    return old is None or new is None or math.isclose(old, new, abs_tol=_ROUNDING)


def is_same_answer(old: Score, new: Score) -> bool:
    """Whether a row that is scored again differs only by rounding. `old` holds as much as the
    output kept. Its `choice` may have been edited, and then stays unless a threshold decided."""
    shares, logprobs = new.probabilities, {e.candidate: e.logprob for e in new.candidates}
    return (
        old.probabilities.keys() == shares.keys()
        and all(is_same_number(p, shares[label]) for label, p in old.probabilities.items())
        and all(is_same_number(e.logprob, logprobs.get(e.candidate)) for e in old.candidates)
        and (old.choice == new.choice or shares[new.choice] == max(shares.values()))
        and old.outputs.keys() == new.outputs.keys()
        and all(is_same_answer(old.output(name), new.output(name)) for name in new.outputs)
        and bool(old.abstained) == bool(new.abstained)
        and (old.spans is None or _places(old) == _places(new))
        and has_warning(old, AMONG_EXAMPLES) == has_warning(new, AMONG_EXAMPLES)
    )


def _places(score: Score) -> list[tuple[int, int]]:
    return [(span.start, span.end) for span in score.spans or ()]
