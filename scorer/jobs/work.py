"""What a job asks for each row, and whose fault a failure is."""

from typing import Any, Protocol, TypeVar

from scorer.client import batch_call
from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome, Send
from scorer.jobs.items import score_request, task_input
from scorer.tables.table import Row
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

    def item(self, row: Row) -> Item:
        if self._task:
            return {"input": task_input(self._task, self._columns, row)}
        return score_request(row)

    async def answers(self, send: Send, items: list[Item]) -> list[Outcome]:
        """Halves a batch that fails as a whole, until it fits or the row at fault stands alone."""
        call = batch_call(items, {"task": self._task_data})
        result: list[Outcome] | ScorerError = (await send([call]))[0]
        if not isinstance(result, ScorerError):
            return result
        if len(items) == 1 or not (
            is_rows_own(result) or may_be_rows(result) or result.status == 429
        ):
            return [result]
        half = len(items) // 2
        first = await self.answers(send, items[:half])
        if isinstance(first[-1], ScorerError) and not is_rows_own(first[-1]):
            return first
        return first + await self.answers(send, items[half:])
