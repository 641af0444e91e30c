"""Lets a client's request give its task as a path."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scorer.errors import ScorerError


def with_task_read(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Writes out a task that is given as a path. Any other text is a served task's name."""
    task = fields.get("task") if isinstance(fields, Mapping) else None
    if isinstance(task, os.PathLike) or (isinstance(task, str) and task.lower().endswith(".toml")):
        path = Path(task).absolute()
        try:
            status = path.stat()
        except (OSError, ValueError) as error:
            if isinstance(task, str):
                return fields
            raise ScorerError(f"Cannot use the task: {error}.", param="task", status=400) from None
        return {**fields, "task": _task_file(path, status.st_mtime_ns, status.st_size)}
    return fields


@functools.lru_cache(maxsize=8)
def _task_file(path: Path, *_stamp: int) -> dict[str, Any]:
    from scorer.tasks.files import load_task  # It brings NumPy, which most clients never need.

    try:
        return load_task(str(path)).as_data()
    except ScorerError as error:
        raise ScorerError(error.message, param="task", code="invalid_task", status=400) from None
