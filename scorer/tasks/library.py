"""The tasks that a service knows by name."""

from collections.abc import Iterable
from typing import Any

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.tasks.files import BUILT_IN, load_task
from scorer.tasks.parsing import parse_task
from scorer.tasks.task import Task


def load_library(flags: Iterable[str]) -> dict[str, Task]:
    """`flags` are NAME=FILE. One may replace a built-in task."""
    given: dict[str, Task] = {}
    for flag in flags:
        name, _, path = flag.partition("=")
        if not name or not path or name in given:
            raise ScorerError(f"--task {flag} must be NAME=FILE, with each name used once.")
        given[name] = load_task(path)
    return {name: load_task(name) for name in BUILT_IN} | given


def find_task(library: dict[str, Task], task: str | dict[str, Any]) -> Task:
    if isinstance(task, dict):
        return parse_task(task)
    if task not in library:
        raise InvalidRequest(
            f"There is no task {quoted(task)}. This service has: {', '.join(library)}. Add one "
            "with `scorer serve --task NAME=FILE`.",
            param="task",
            code="task_not_found",
        )
    return library[task]
