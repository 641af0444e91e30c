"""Opens a job's input, and turns each row into an item of /v1/score/batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from scorer.api import ScoreRequest
from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tables.records import matches
from scorer.tables.table import ID, Row, Table, open_table
from scorer.tasks.task import Task
from scorer.wire import suggestion

_FIELDS = ScoreRequest.__struct_fields__
_TEXT_FIELDS = ("prompt", "mode", "separator", "normalize", "model", "task")


@contextmanager
def open_rows(file: InputFile, task: Task | None) -> Iterator[Table]:
    """Without a task, each row is a score request."""
    if task is not None:
        if task.candidates is None and task.candidates_from is None:
            raise ScorerError("The task needs `candidates` or `candidates_from` to run as a job.")
        with open_table(file, task.columns(), [task.label] if task.label else []) as table:
            yield table
        return
    with open_table(file, (), _FIELDS) as table:
        advice = "Without --task, each row is a score request with an optional `id`."
        if not any(map(table.has, ("prompt", "messages", "task"))):
            raise ScorerError(f"{file.name} has no `prompt` or `messages`. {advice}{table.advice}")
        for column in table.columns if table.has_header else ():
            if column.strip() and not matches(column, (ID, *_FIELDS)):
                near = suggestion(column, _FIELDS)
                raise ScorerError(f"{file.name} has the column `{column}`.{near} {advice}")
        yield table


def task_input(task: Task, columns: Sequence[str], row: Row) -> dict[str, Any]:
    """`columns` are the task's. A short row may leave out its last options."""
    options = task.candidates_from if isinstance(task.candidates_from, list) else ()
    return {name: row.values.get(name) for name in columns if name in row.values or name in options}


def score_request(row: Row) -> dict[str, Any]:
    """Unknown fields are kept, for the service to name."""
    request = {k: v for k, v in row.cells.items() if k.strip() and not matches(k, (ID, *_FIELDS))}
    for name, value in row.values.items():
        if name == ID or value is None or (value == "" and row.from_grid):
            continue
        if row.from_grid and name == "prompt":
            value = str(value)
        elif row.from_grid and isinstance(value, str) and name not in _TEXT_FIELDS:
            with suppress(ValueError, RecursionError):  # The service says what the field needs.
                value = msgspec.json.decode(value.lower() if name == "eos" else value)
        request[name] = value
    return request
