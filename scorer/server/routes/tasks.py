"""The tasks that the service knows by name."""

from typing import Literal

from litestar import get
from msgspec import Struct

from scorer.server.handlers import Given
from scorer.server.service import Service
from scorer.tasks.outline import Outline


class TaskList(Struct):
    object: Literal["list"]
    data: list[Outline]


@get("/v1/tasks")
async def tasks(service: Given[Service]) -> TaskList:
    """Each task that a request may name, without its prompt, examples and fit."""
    return TaskList("list", service.outlines)
