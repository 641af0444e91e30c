"""A labelled file: how its gold column is to be read, settled before any model loads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from msgspec.structs import replace

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.items import open_rows, task_input
from scorer.tables.input_file import InputFile
from scorer.tables.records import matches
from scorer.tables.table import Row, Table
from scorer.tasks.expand import row_candidates
from scorer.tasks.placeholders import as_text
from scorer.tasks.task import Task

_WHOLE = re.compile(r"\s*([+-]?\d{1,18})(?:[.,]0{1,2})?\s*")
_NUMBER = re.compile(r"\s*[+-]?\d+(\.\d+)?\s*")


class Labelled:
    """`labels` are the candidates, if every row has the same. `reading` says what the gold column
    holds; it is None when rows have one candidate, and so need no gold."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table, self.task = table, task
        self._columns, self._fixed = task.columns(), task.fixed_labels()
        self.labels: list[str] | None = self._fixed
        self.reading: Literal["names", "indices", "columns"] | None = None
        if self._survey_candidates() > 1:
            self._settle_reading()

    def candidates(self, row: Row) -> list[str]:
        """In order, with any repeats. Raises for a row that has none."""
        if self._fixed and len(self._fixed) == len(self.task.candidates or ()):
            return self._fixed
        return list(row_candidates(self.task, task_input(self.task, self._columns, row)) or ())

    def gold(self, row: Row) -> str:
        """The right candidate. Raises `ScorerError` if the row does not name one."""
        text, candidates = self._gold_text(row), self.candidates(row)
        if self.reading == "names":
            found = _named(text, candidates)
        else:
            index = _whole(text) if self.reading == "indices" else self._column_index(text)
            found = candidates[index] if index is not None and index < len(candidates) else None
        if found is None:
            raise InvalidRequest(
                f"The gold value {quoted(text)} is not among the candidates' {self.reading}: "
                f"{', '.join(map(quoted, candidates[:10]))}."
            )
        return found

    def _survey_candidates(self) -> int:
        """The most candidates that a row has."""
        if self._fixed:
            return len(self._fixed)
        most, first, same = 0, None, True
        for _, candidates in self._usable_rows():
            first = first or candidates
            most, same = max(most, len(candidates)), same and candidates == first
        self.labels = list(dict.fromkeys(first)) if first and same else None
        return most

    def _settle_reading(self) -> None:
        if not (column := self.task.label):
            raise ScorerError("Name the gold column, with `label` in the task or with --label.")
        if not self.table.has(column):
            raise ScorerError(
                f"{self.table.file.name} has no gold column `{column}`. Name it with --label. Its "
                f"columns are {', '.join(map(quoted, self.table.columns[:20]))}."
            )
        numbers_are_names = any(_NUMBER.fullmatch(label) for label in self._fixed or ())
        names = indices = columns = 0
        out_of_range = unknown = None
        for row, candidates in self._usable_rows():
            try:
                text = self._gold_text(row)
            except ScorerError:
                continue
            columns += self._column_index(text) is not None
            if not numbers_are_names and (index := _whole(text)) is not None:
                indices += 1
                if not 0 <= index < len(candidates):
                    out_of_range = out_of_range or (
                        f"Row {row.number} has the gold index {index}, and its {len(candidates)} "
                        f"candidates are numbered 0 to {len(candidates) - 1}. Does `{column}` "
                        "count from 1?"
                    )
            elif _named(text, candidates) is not None:
                names += 1
            elif not unknown:
                unknown = f" Row {row.number} has {quoted(text)}, and its candidates are "
                unknown += f"{', '.join(map(quoted, candidates[:10]))}."
        if columns > max(names, indices):
            self.reading = "columns"
        elif names:
            self.reading = "names"
        elif not indices:
            raise ScorerError(f"No value in `{column}` names a candidate.{unknown or ''}")
        elif out_of_range:
            raise ScorerError(out_of_range)
        else:
            self.reading = "indices"

    def _usable_rows(self) -> Iterator[tuple[Row, list[str]]]:
        """The others become errors when they are scored."""
        for row in self.table.rows():
            try:
                if not row.problem and (candidates := self.candidates(row)):
                    yield row, candidates
            except ScorerError:
                continue

    def _gold_text(self, row: Row) -> str:
        column = self.task.label or ""
        value: Any = row.values.get(column)
        if value is None or value != value or (isinstance(value, str) and not value.strip()):
            raise InvalidRequest(f"The row has no gold value in `{column}`.")
        return as_text(value, column)

    def _column_index(self, text: str) -> int | None:
        """With options in the columns A to D, the gold column often holds a letter."""
        options = self.task.candidates_from
        if isinstance(options, list) and len(found := matches(text, options)) == 1:
            return options.index(found[0])
        return None


def _whole(text: str) -> int | None:
    return int(found[1]) if (found := _WHOLE.fullmatch(text)) else None


def _named(text: str, candidates: list[str]) -> str | None:
    if text in candidates:
        return text
    found = set(matches(text, candidates))
    if not found and (number := _whole(text)) is not None:
        found = {candidate for candidate in candidates if _whole(candidate) == number}
    return found.pop() if len(found) == 1 else None


@contextmanager
def open_labelled(file: InputFile, task: Task, label: str | None = None) -> Iterator[Labelled]:
    """`label` overrides the task's gold column."""
    task = replace(task, label=label or task.label)
    with open_rows(file, task) as table:
        yield Labelled(table, task)
