"""Fills a task's templates with one row's values."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from scorer.api import Message
from scorer.errors import InvalidRequest
from scorer.scoring.separator import automatic_separator, continued_text
from scorer.tasks.placeholders import as_text, fill, value_of
from scorer.tasks.task import Task

Candidates = list[str] | dict[str, str | list[str]]
MAX_CELL_MARKS = 2**16


def row_candidates(task: Task, values: Mapping[str, Any]) -> Candidates | None:
    if isinstance(source := task.candidates_from, str):
        return [as_text(item, source) for item in _list_in(value_of(values, source), source)]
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


def row_separator(task: Task, values: Mapping[str, Any]) -> str | None:
    """The automatic separator for this row, or None if its text does not settle one."""
    given = row_candidates(task, values) or []
    groups = given.values() if isinstance(given, dict) else [given]
    spellings = [s for group in groups for s in ([group] if isinstance(group, str) else group) if s]
    ending = fill(continued_text(task.prompt, task.messages), values)
    return automatic_separator(ending, spellings)


def _list_in(value: Any, column: str) -> list[Any]:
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
            f'`{column}` must hold a list of candidates, such as ["a", "b"].',
            param=f"input.{column}",
        )
    return value


def row_messages(messages: list[Message], values: Mapping[str, Any]) -> list[Message]:
    def filled(message: Message) -> Message:
        if isinstance(message.content, list):
            parts = [
                replace(part, text=part.text and fill(part.text, values))
                for part in message.content
            ]
            return replace(message, content=parts)
        return replace(message, content=message.content and fill(message.content, values))

    return list(map(filled, messages))
