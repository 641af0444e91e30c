"""The tasks that the service knows by name."""

from typing import Any, Literal

from litestar import get
from msgspec import Struct

from scorer.server.handlers import Given
from scorer.server.service import Service


class ServedTask(Struct):
    """`task` holds what a task file does, and may be sent as a request's `task`."""

    name: str
    task: dict[str, Any]


class TaskList(Struct):
    object: Literal["list"]
    data: list[ServedTask]


@get("/v1/tasks", sync_to_thread=True)
def tasks(service: Given[Service]) -> TaskList:
    """Each task that a request may name, written out."""
    return TaskList("list", [ServedTask(n, task.as_data()) for n, task in service.tasks.items()])
