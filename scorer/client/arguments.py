"""Turns the Python values that a client takes into JSON: data frames, and tasks given as paths."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from scorer.errors import InvalidRequest, ScorerError


class Frame(Protocol):
    """A DataFrame of pandas or Polars, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


def batch_items(given: Any, has_task: bool) -> Iterable[Mapping[str, Any]]:
    """With a task, a frame's row is its `input`. Without one, its cells are fields."""
    if isinstance(given, str | Mapping):
        raise InvalidRequest(
            f"`items` is a {type(given).__name__}. Give a list of requests, or a data frame.",
            param="items",
        )
    if (rows := _rows(given)) is None:
        return list(given)
    if has_task:
        return [row if isinstance(row.get("input"), dict) else {"input": row} for row in rows]
    return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]


def _rows(frame: Any) -> list[dict[str, Any]] | None:
    """Iterating over a frame would give its columns. None for anything that is no frame."""
    if not hasattr(frame, "columns"):
        return None
    if hasattr(frame, "notna"):  # pandas, whose missing values are NaN, NA and NaT.
        if not frame.columns.is_unique:
            raise InvalidRequest("Two columns of `items` have one name. Rename one.", param="items")
        cells = frame.astype(object).where(frame.notna(), None)
        return list(cells.rename(columns=str).to_dict("records"))
    read = getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None)  # Polars, Arrow
    return list(read()) if read else None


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
