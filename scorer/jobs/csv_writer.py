"""A job's output as CSV. Its methods are those that `jsonl_writer` describes."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.jsonl_writer import Mark, is_same_answer, is_same_number
from scorer.protocol.api import BareScore, Notice, Score, Usage, score_in
from scorer.scoring.probabilities import expected_value
from scorer.tables.grid import unique_names
from scorer.tables.table import Row

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


class CsvWriter:
    def __init__(
        self, columns: Sequence[str], labels: Sequence[str] | None, extras: Sequence[str]
    ) -> None:
        """`extras` are further fields of a score, or "reply" for all of it as JSON."""
        self._columns, self._labels, self._extras = columns, labels, extras
        spread = [f"p({label})" for label in labels] if labels else ["probabilities"]
        added = ["row", "choice", "probability", *spread, "logprob", "candidate_mass", "warnings"]
        added += [*extras, "error"]
        self._added, self._width = added, len(columns) + len(added)
        # The input's columns keep their names. Without the mark, Excel misreads UTF-8.
        self.header = codecs.BOM_UTF8 + _record(unique_names([*columns, *added]))

    def line(self, row: Row, outcome: Outcome) -> bytes:
        given = self._given(row)
        if not isinstance(outcome, Score):
            blanks = [None] * (self._width - len(given) - 1)
            return _record([*given, *blanks, outcome.message])
        shares = outcome.probabilities
        extras = {
            "expected_value": expected_value(shares),
            "abstained": outcome.abstained,
            "omitted_mass": outcome.omitted_mass,
            "spans": outcome.spans,
            "reply": outcome,
        }
        return _record(
            [
                *given,
                outcome.choice,
                shares[outcome.choice],
                *([shares.get(label) for label in self._labels] if self._labels else [shares]),
                _choices_logprob(outcome),
                outcome.candidate_mass,
                " ".join(warning.code for warning in outcome.warnings),
                *(extras[name] for name in self._extras),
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

    def mark(self, record: bytes) -> Mark:
        cells = self._added_cells(record)
        if not (cells["probability"] or record.endswith(b"\n")):
            raise ValueError("The error may have been longer.")
        warnings = [Notice(code, "") for code in cells["warnings"].split()]
        return Mark(int(cells["row"]), cells["error"] or None, warnings)

    def agrees(self, record: bytes, new: Score) -> bool:
        old, logprob = self.outcome(record), self._added_cells(record)["logprob"]
        if "abstained" not in self._extras and "reply" not in self._extras:
            new = msgspec.structs.replace(new, abstained=None)
        return (
            isinstance(old, Score)
            and is_same_answer(old, new)
            and is_same_number(float(logprob) if logprob else None, _choices_logprob(new))
        )

    def outcome(self, record: bytes) -> Outcome:
        """Without a reply column, it holds only what an evaluation needs."""
        cells = self._added_cells(record)
        if cells["error"]:
            return ScorerError(cells["error"])
        if "reply" in cells:
            return score_in(msgspec.json.decode(cells["reply"]))
        if self._labels:
            shares = {label: float(p) for label in self._labels if (p := cells[f"p({label})"])}
        else:
            shares = msgspec.json.decode(cells["probabilities"], type=dict[str, float])
        if len(shares) < len(self._labels or ()) and "omitted_mass" not in self._extras:
            raise ValueError("A probability is missing.")
        abstained = cells.get("abstained")
        return BareScore(
            id="",
            object="score",
            model="",
            choice=list(shares)[list(map(_cell, shares)).index(cells["choice"])],
            probabilities=shares,
            candidates=[],
            abstained=abstained.lower() == "true" if abstained else None,
            usage=Usage(0, 0, 0, 0),
            warnings=[Notice(code, "") for code in cells["warnings"].split()],
        )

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

    def _added_cells(self, record: bytes) -> dict[str, str]:
        return dict(zip(self._added, self._cells(record)[len(self._columns) :], strict=True))

    def _cells(self, record: bytes) -> list[str]:
        try:
            (cells,) = csv.reader(io.StringIO(record.decode(), newline=""), strict=True)
        except csv.Error as error:
            raise ValueError(error) from None
        if len(cells) != self._width or record.count(b'"') % 2:
            raise ValueError("It is not one row.")
        return cells


def _choices_logprob(score: Score) -> float | None:
    return next((e.logprob for e in score.candidates if e.candidate == score.choice), None)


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
