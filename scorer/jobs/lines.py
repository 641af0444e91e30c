"""The two forms of a job's output. Both are stored formats: later releases must resume them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import msgspec

from scorer.api import Score
from scorer.errors import ErrorReply, ScorerError
from scorer.jobs.backend import Outcome
from scorer.tables.grid import unique_names
from scorer.tables.table import ID, Row

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


class WholeLine(NamedTuple):
    """A whole line that an earlier run wrote."""

    row: int
    end: int  # Its last byte's offset, plus one.
    error: str | None


class JsonLines:
    header = b""

    def line(self, row: Row, outcome: Outcome) -> bytes:
        reply = outcome if isinstance(outcome, Score) else outcome.reply()
        given_id = {"input_id": row.values[ID]} if ID in row.values else {}
        fields = {"row": row.number, **given_id, **msgspec.to_builtins(reply)}
        return msgspec.json.encode(fields) + b"\n"

    def written(self, file: BinaryIO) -> Iterator[WholeLine]:
        """Stops at a torn last line. Raises ValueError for any other that is not a job's."""
        end = 0
        for line in file:
            try:
                mark = msgspec.json.decode(line, type=_Mark)
            except ValueError:
                if file.read(1):
                    raise
                return
            if line.endswith(b"\n"):
                end += len(line)
                yield WholeLine(mark.row, end, mark.error["message"] if mark.error else None)

    def outcomes(self, file: BinaryIO) -> Iterator[Outcome]:
        for line in file:
            if "error" in (fields := msgspec.json.decode(line)):
                yield ScorerError(msgspec.convert(fields, ErrorReply).error.message)
            else:
                yield msgspec.convert(fields, Score)


class _Mark(msgspec.Struct):
    row: int
    error: dict[str, Any] | None = None


class Csv:
    def __init__(
        self, columns: Sequence[str], labels: Sequence[str] | None, with_reply: bool
    ) -> None:
        """`with_reply` adds each whole reply as JSON, from which an evaluation can resume."""
        self._columns, self._labels, self._with_reply = columns, labels, with_reply
        spread = [f"p({label})" for label in labels] if labels else ["probabilities"]
        added = ["row", "choice", "probability", *spread, "logprob", "candidate_mass", "warnings"]
        added += ["reply"] * with_reply + ["error"]
        # The input's columns keep their names. Without the mark, Excel misreads UTF-8.
        self.header = codecs.BOM_UTF8 + _record(unique_names([*columns, *added]))

    def line(self, row: Row, outcome: Outcome) -> bytes:
        given = [*(row.cells.get(column) for column in self._columns), row.number]
        if not isinstance(outcome, Score):
            blanks = [None] * (5 + len(self._labels or [None]) + self._with_reply)
            return _record([*given, *blanks, outcome.message])
        shares = outcome.probabilities
        chosen = next(entry for entry in outcome.candidates if entry.candidate == outcome.choice)
        return _record(
            [
                *given,
                outcome.choice,
                chosen.probability,
                *([shares[label] for label in self._labels] if self._labels else [shares]),
                chosen.logprob,
                outcome.candidate_mass,
                " ".join(warning.code for warning in outcome.warnings),
                *[outcome] * self._with_reply,
                None,
            ]
        )

    def written(self, file: BinaryIO) -> Iterator[WholeLine]:
        for cells, end in self._records(file):
            if len(cells) <= len(self._columns):
                raise ValueError("A line is too short.")
            yield WholeLine(int(cells[len(self._columns)]), end, cells[-1] or None)

    def outcomes(self, file: BinaryIO) -> Iterator[Outcome]:
        for (*_, reply, error), _ in self._records(file):
            yield ScorerError(error) if error else msgspec.json.decode(reply, type=Score)

    def _records(self, file: BinaryIO) -> Iterator[tuple[list[str], int]]:
        if not self.header.startswith(file.read(len(self.header))):
            raise ValueError("The header is not this job's.")
        end, record, quotes = len(self.header), [], 0
        for line in file:
            record.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):  # Otherwise the line ends inside a cell.
                end += sum(map(len, record))
                yield next(csv.reader(part.decode() for part in record)), end
                record = []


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
