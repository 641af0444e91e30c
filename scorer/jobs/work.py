"""What a job asks for each row, and whose fault a failure is."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from scorer.client.client import batch_call
from scorer.client.transport import Call
from scorer.errors import TASK_FAULTS, ScorerError
from scorer.jobs.backend import Outcome, Send
from scorer.jobs.items import score_request, task_input
from scorer.predict.task_cache import NOT_REMEMBERED, digest_if_large
from scorer.protocol.api import Score
from scorer.tables.table import Row
from scorer.tasks.outline import Outline, ServedTask
from scorer.tasks.task import Task

T = TypeVar("T")
Item = dict[str, Any]


def _outlines(data: Any) -> dict[str, Outline]:
    return {outline.name: outline for outline in msgspec.convert(data["data"], list[Outline])}


SERVED_TASKS = Call("/v1/tasks", None, _outlines)


class Work(Protocol[T]):
    most_rows: int  # In one batch.

    def item(self, row: Row) -> Item:
        """Raises `ScorerError` for a row that cannot be sent."""

    async def answers(self, send: Send, items: list[Item]) -> list[T | ScorerError]:
        """In order. It may end early, after a failure that is not its row's own."""


def rows_at_once(task: Task | None) -> int:
    """What the service scores at once from one batch. Images would overfill its body."""
    return 4 if task and task.image_columns else 64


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

    def __init__(
        self, task: Task | None, fallback_separator: Literal["", " "] | None = None
    ) -> None:
        self._task, self._fallback_separator = task, fallback_separator
        self._columns, self.most_rows = task.columns() if task else [], rows_at_once(task)
        self._task_data: str | dict[str, Any] | None = None
        self._digest = None
        if isinstance(task, ServedTask):
            self._task_data = task.outline.name
        elif task:
            self._task_data = task.as_data()
            self._digest = digest_if_large(self._task_data)
        self._is_sent, self._sending = False, asyncio.Lock()

    def item(self, row: Row) -> Item:
        if self._task:
            return {"input": task_input(self._task, self._columns, row)}
        return score_request(row)

    async def answers(self, send: Send, items: list[Item]) -> list[Outcome]:
        outcomes: list[Outcome] = await in_halves(lambda part: self._batch(send, part), items)
        for outcome in outcomes if self._task else ():
            if isinstance(outcome, ScorerError) and outcome.code in TASK_FAULTS:
                raise outcome
        if isinstance(self._task, ServedTask):
            await _check_still_served(send, self._task.outline, outcomes)
        return outcomes

    async def _batch(self, send: Send, items: list[Item]) -> list[Outcome] | ScorerError:
        """A large task goes whole with the first batch, and again only if the service forgot it."""

        async def ask(task: str | dict[str, Any] | None) -> list[Outcome] | ScorerError:
            call = batch_call(items, {"task": task, "fallback_separator": self._fallback_separator})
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
        if any(error.code == NOT_REMEMBERED for error in errors):
            return await ask(self._task_data)
        return result


async def _check_still_served(send: Send, outline: Outline, outcomes: list[Outcome]) -> None:
    """Only a reply shows which replica's task answered, and only the outline has the threshold."""
    digests = {each.task.digest for each in outcomes if isinstance(each, Score) and each.task}
    (served,) = await send([SERVED_TASKS])
    if isinstance(served, ScorerError):
        raise served
    if digests - {outline.digest} or served.get(outline.name) != outline:
        raise ScorerError(f"The service changed its task {outline.name}. Serve the first again.")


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
