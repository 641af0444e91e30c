"""A labelled file for a task that ranks: each document's grade of relevance."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.items import open_rows
from scorer.tables.input_file import InputFile
from scorer.tables.python_text import structure_in
from scorer.tables.records import lacking_value, loose
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

_WORDS = {"yes": 1.0, "true": 1.0, "relevant": 1.0, "no": 0.0, "false": 0.0, "irrelevant": 0.0}


class Graded:
    """A row has a list of grades for its `documents`, or one grade for its one `document`."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table, self.task = table, task
        names = task.gold_columns()
        if not (column := next(filter(table.has, names), None)):
            raise ScorerError(
                f"{table.file.name} has no column `{names[0]}` that says which documents are "
                f"relevant. Name it with --label.{table.advice(names[0])}"
            )
        self._column = column

    def grades(self, row: Row, documents: int) -> list[float]:
        """Above 0 is relevant. Raises `ScorerError` for a cell that it cannot read."""
        if problem := lacking_value(row.values, [self._column]):
            raise InvalidRequest(problem)
        value = row.values.get(self._column)
        if isinstance(value, str) and value.lstrip().startswith("["):
            with suppress(ValueError):
                value = structure_in(value.strip())
        grades = list(map(self._grade, value if isinstance(value, list) else [value]))
        if len(grades) != documents:
            raise InvalidRequest(
                f"`{self._column}` needs one grade for each of the {documents:,} documents, such "
                f"as 1 or 0, and has {len(grades):,}."
            )
        return grades

    def _grade(self, value: Any) -> float:
        if value is None or not str(value).strip():
            raise InvalidRequest(f"The row lacks a grade in `{self._column}`.")
        with suppress(ValueError, TypeError, OverflowError):
            if math.isfinite(number := float(value)):
                return max(number, 0.0)
        if (grade := _WORDS.get(loose(str(value)))) is None:
            raise InvalidRequest(
                f"`{self._column}` holds {quoted(str(value))}. A grade is a number, yes or no."
            )
        return grade


@contextmanager
def open_graded(
    file: InputFile, task: Task, label: str | None, labels_are: str | None
) -> Iterator[Graded]:
    if labels_are:
        raise ScorerError("--labels-are has no meaning for a task that ranks documents.")
    with open_rows(file, task := replace(task, label=label or task.label)) as table:
        yield Graded(table, task)
