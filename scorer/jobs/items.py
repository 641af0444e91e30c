"""Opens a job's input, and turns each row into an item of /v1/score/batch."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from scorer.client.images import image_url
from scorer.errors import InvalidRequest, ScorerError
from scorer.jobs.openai_batch import is_openai_batch, warn_of_repeated_ids
from scorer.protocol.api import ScoreRequest
from scorer.protocol.decoding import suggestion
from scorer.tables.images import EmbeddedImage
from scorer.tables.input_file import InputFile
from scorer.tables.python_text import NoCommas, structure_in
from scorer.tables.records import matches
from scorer.tables.table import ID, Row, Table, open_table
from scorer.tasks.task import Task

_FIELDS = ScoreRequest.__struct_fields__
_TEXT_FIELDS = ("prompt", "mode", "separator", "normalize", "model", "task")


@contextmanager
def open_rows(
    file: InputFile, task: Task | None, check: Callable[[Table], None] | None = None
) -> Iterator[Table]:
    """Without a task, each row is a score request, or a line of an OpenAI Batch file."""
    if task is None:
        with open_table(file, (), _FIELDS, check=_check_requests) as table:
            if is_openai_batch(table):
                warn_of_repeated_ids(table)
            yield table
        return
    if task.ranks():
        required, *optional = task.columns()
        wanted = [*optional, *task.gold_columns()]
        with open_table(file, [required], wanted, check=_check_documents) as table:
            yield table
        return
    if task.candidates is None and task.candidates_from is None and not task.outputs:
        raise ScorerError("The task needs `candidates` or `candidates_from` to run as a job.")
    gold = task.gold_columns()
    options = task.candidates_from if isinstance(task.candidates_from, list) else []
    with open_table(file, task.columns(), gold, spare=options[1:], check=check) as table:
        yield table


def _check_documents(table: Table) -> None:
    if not (table.has("documents") or table.has("document")):
        raise ScorerError(
            f"{table.file.name} has no column `documents` with a list, and no `document` with one "
            f"text.{table.advice('documents')}"
        )


def _check_requests(table: Table) -> None:
    name = table.file.name
    advice = "Without --task, each row is a score request with an optional `id`."
    if not (any(map(table.has, ("prompt", "messages", "task"))) or is_openai_batch(table)):
        raise ScorerError(f"{name} has no `prompt` or `messages`. {advice}{table.advice('prompt')}")
    for column in table.columns if table.has_header else ():
        if column.strip() and not matches(column, (ID, *_FIELDS)):
            near = suggestion(column, _FIELDS)
            raise ScorerError(f"{name} has the column `{column}`.{near} {advice}")


def task_input(task: Task, columns: Sequence[str], row: Row) -> dict[str, Any]:
    """`columns` are the task's. A short row may leave out its last options."""
    options = task.candidates_from if isinstance(task.candidates_from, list) else ()
    values = {n: row.values.get(n) for n in columns if n in row.values or n in options}
    for column in task.image_columns:
        values[column] = row_image_url(row, column)
    source = "documents" if task.ranks() else task.candidates_from
    # The service reads a list in JSON text. Python's spelling of one is a matter of files.
    if isinstance(source, str) and isinstance(text := values.get(source), str):
        with suppress(ValueError):
            if isinstance(listed := _structure(text, source, numbers_as_text=True), list):
                values[source] = json.dumps(listed, ensure_ascii=False)
    return values


def row_image_url(row: Row, column: str) -> str:
    cell = row.values.get(column)
    if isinstance(cell, EmbeddedImage):
        return image_url(cell.data)
    path = cell.get("path") if isinstance(cell, dict) else cell
    if not (isinstance(path, str) and (path := path.strip())):
        raise InvalidRequest(f"The row has no image in `{column}`.", code="bad_row")
    if re.match(r"data:|https?://", path, re.I):
        return path  # The service says that it fetches nothing.
    file = row.folder / path
    return image_url(file if os.path.exists(file) else row.folder / path.replace("\\", "/"))  # noqa: PTH110


def _structure(text: str, column: str, numbers_as_text: bool = False) -> Any:
    try:
        return structure_in(text, numbers_as_text=numbers_as_text)
    except NoCommas:
        raise InvalidRequest(
            f"`{column}` is a list without commas, as NumPy prints an array. Export it as JSON "
            "Lines or Parquet, or turn each array into a list first, with `.map(list)` in pandas.",
            param=f"input.{column}",
            code="bad_row",
        ) from None


def score_request(row: Row) -> dict[str, Any]:
    """Unknown fields are kept, for the service to name."""
    request = {k: v for k, v in row.cells.items() if k.strip() and not matches(k, (ID, *_FIELDS))}
    for name, value in row.values.items():
        if name == ID or value is None or (value == "" and row.from_grid):
            continue
        if row.from_grid and name == "prompt":
            value = str(value)
        elif row.from_grid and isinstance(value, str) and name not in _TEXT_FIELDS:
            with suppress(ValueError):  # The service says what the field needs.
                value = _structure(value.lower() if name == "eos" else value, name)
        request[name] = value
    return request
