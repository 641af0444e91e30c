"""What a job asks for each row, and whose fault a failure is."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from scorer.client import batch_call
from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome, Send
from scorer.jobs.items import score_request, task_input
from scorer.tables.table import Row
from scorer.tasks.remembered import NOT_REMEMBERED, digest_if_large
from scorer.tasks.task import Task

T = TypeVar("T")
Item = dict[str, Any]


class Work(Protocol[T]):
    most_rows: int  # In one batch.

    def item(self, row: Row) -> Item:
        """Raises `ScorerError` for a row that cannot be sent."""

    async def answers(self, send: Send, items: list[Item]) -> list[T | ScorerError]:
        """In order. It may end early, after a failure that is not its row's own."""


def is_rows_own(error: ScorerError) -> bool:
    """The same row would get it again, so it is that row's result."""
    return error.status in (400, 413, 422) or error.code in (
        "model_not_found",
        "non_finite_logprob",
    )


def may_be_rows(error: ScorerError) -> bool:
    """The service is up, but failed or ran out of time. That mostly passes."""
    return error.status in (500, 502, 504)


class Scoring:
    """Without a task, each row is a score request."""

    most_rows = 64  # What the service scores at once from one batch.

    def __init__(self, task: Task | None) -> None:
        self._task = task
        self._columns = task.columns() if task else []
        self._task_data = task.as_data() if task else None
        if self._task_data:
            self._task_data.pop("labels_are", None)  # An older service would refuse it.
        self._digest = digest_if_large(self._task_data) if self._task_data else None
        self._is_sent, self._sending = False, asyncio.Lock()

    def item(self, row: Row) -> Item:
        if self._task:
            return {"input": task_input(self._task, self._columns, row)}
        return score_request(row)

    async def answers(self, send: Send, items: list[Item]) -> list[Outcome]:
        return await in_halves(lambda part: self._batch(send, part), items)

    async def _batch(self, send: Send, items: list[Item]) -> list[Outcome] | ScorerError:
        """A large task goes whole with the first batch, and again only if the service forgot it."""

        async def ask(task: str | dict[str, Any] | None) -> list[Outcome] | ScorerError:
            call = batch_call(items, {"task": task})
            result: list[Outcome] | ScorerError = (await send([call]))[0]
            return result

        if not self._digest:
            return await ask(self._task_data)
        if not self._is_sent:
            async with self._sending:
                if not self._is_sent:
                    result = await ask(self._task_data)
                    self._is_sent = True
                    return result
        result = await ask(self._digest)
        errors = (
            [e for e in result if isinstance(e, ScorerError)] if isinstance(result, list) else []
        )
        # An older service takes the digest for a name.
        if any(error.code in (NOT_REMEMBERED, "task_not_found") for error in errors):
            return await ask(self._task_data)
        return result


async def in_halves(
    ask: Callable[[list[Item]], Awaitable[list[T | ScorerError] | ScorerError]], items: list[Item]
) -> list[T | ScorerError]:
    """Halves a batch that fails as a whole, until it fits or the row at fault stands alone."""
    result = await ask(items)
    if not isinstance(result, ScorerError):
        return result
    if len(items) == 1 or not (is_rows_own(result) or may_be_rows(result) or result.status == 429):
        return [result]
    half = len(items) // 2
    first = await in_halves(ask, items[:half])
    if isinstance(first[-1], ScorerError) and not is_rows_own(first[-1]):
        return first
    return first + await in_halves(ask, items[half:])
