"""A task's candidates for one row."""

import json
from collections.abc import Mapping
from typing import Any

from scorer.errors import InvalidRequest
from scorer.tasks.placeholders import as_text, fill, value_of
from scorer.tasks.task import Candidates, Task

MAX_CELL_MARKS = 2**16


def row_candidates(task: Task, values: Mapping[str, Any]) -> Candidates | None:
    if isinstance(source := task.candidates_from, str):
        return [as_text(item, source) for item in list_in(value_of(values, source), source)]
    if source is not None:
        cells = [value_of(values, column) for column in source]
        while cells and cells[-1] in (None, ""):  # This row has fewer options than the widest.
            cells.pop()
        return [as_text(cell, column) for cell, column in zip(cells, source, strict=False)]
    if not isinstance(task.candidates, dict):
        return task.candidates and [fill(candidate, values) for candidate in task.candidates]
    filled: dict[str, str | list[str]] = {
        fill(label, values): [
            fill(s, values) for s in ([group] if isinstance(group, str) else group)
        ]
        for label, group in task.candidates.items()
    }
    if len(filled) < len(task.candidates):
        raise InvalidRequest("Two of the task's labels are the same for this input.", param="input")
    return filled


def list_in(value: Any, column: str) -> list[Any]:
    """A spreadsheet's cell can only hold a list as JSON text."""
    if isinstance(value, str):
        if (marks := sum(map(value.count, "[{,"))) > MAX_CELL_MARKS:  # Decoding holds the GIL.
            raise InvalidRequest(
                f"`{column}` has {marks:,} commas and opening brackets; the limit for a list in "
                f"a text is {MAX_CELL_MARKS:,}.",
                param=f"input.{column}",
            )
        try:
            value = json.loads(value, parse_int=str, parse_float=str, parse_constant=str)
            json.dumps(value, ensure_ascii=False).encode()  # Refuses a lone surrogate.
        except (ValueError, RecursionError):
            value = None
    if not isinstance(value, list):
        raise InvalidRequest(
            f'`{column}` must hold a list of texts, such as ["a", "b"].',
            param=f"input.{column}",
        )
    return value
