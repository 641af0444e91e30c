"""Scores rows in order, with several batches in flight and a bounded number in memory."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator

import msgspec

from scorer.api import Score
from scorer.errors import InvalidRequest, ScorerError
from scorer.jobs.backend import Backend, Item, Outcome, Send
from scorer.jobs.items import score_request, task_input
from scorer.tables.table import Row
from scorer.tasks.task import Task

Scored = tuple[Row, Outcome]
_Batch = list[tuple[Row, Item | None]]  # A row that could not be read has no item.

_FIRST_ROWS = 4
_MOST_ROWS = 64  # What the service scores at once from one batch.
_MOST_BYTES = 2**16  # Keeps the batches in flight under the service's default queue limit.
_SECONDS = 8.0  # For a batch to come back: far inside the deadline, and little to lose in a kill.


def score_rows(
    backend: Backend, task: Task | None, rows: Iterable[Row]
) -> Generator[Scored, None, None]:
    """Each row with its score or its own error. A failure that is no row's fault is raised."""
    if task:
        task.check_fitted_on(backend.model)
    with asyncio.Runner() as runner:
        batches = _Pipeline(backend, task).run(rows)

        async def next_batch() -> list[Scored]:
            return await anext(batches, [])

        try:
            while scored := runner.run(next_batch()):
                yield from scored
        finally:
            runner.run(batches.aclose())


class _Pipeline:
    def __init__(self, backend: Backend, task: Task | None) -> None:
        self._backend = backend
        self._task = task
        self._task_data = task.as_data() if task else None
        self._slots = asyncio.Semaphore(backend.in_flight)
        self._size = _FIRST_ROWS

    async def run(self, rows: Iterable[Row]) -> AsyncGenerator[list[Scored], None]:
        pending: deque[asyncio.Task[list[Scored]]] = deque()
        async with self._backend.connect() as send:
            try:
                for batch in self._batches(rows):
                    pending.append(asyncio.create_task(self._score(send, batch)))
                    # Spare batches take over the slots of those that finish ahead of their turn.
                    if len(pending) >= 2 * self._backend.in_flight:
                        yield await pending.popleft()
                while pending:
                    yield await pending.popleft()
            finally:
                for waiting in pending:
                    waiting.cancel()
                await asyncio.gather(*pending, return_exceptions=True)

    def _batches(self, rows: Iterable[Row]) -> Iterator[_Batch]:
        columns = self._task.columns() if self._task else []
        batch: _Batch = []
        weight = 0
        for row in rows:
            item = None
            if not row.problem:
                task = self._task
                item = {"input": task_input(task, columns, row)} if task else score_request(row)
            batch.append((row, item))
            weight += len(msgspec.json.encode(item))
            if len(batch) >= self._size or weight >= _MOST_BYTES:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch

    async def _score(self, send: Send, batch: _Batch) -> list[Scored]:
        outcomes: list[Outcome] = []
        if items := [item for _, item in batch if item is not None]:
            async with self._slots:
                started = time.monotonic()
                outcomes = await send(items, self._task_data)
                fitting = len(items) * _SECONDS / max(time.monotonic() - started, 1e-6)
            self._size = max(1, min(int(fitting), 2 * self._size, _MOST_ROWS))
        for outcome in outcomes:
            if isinstance(outcome, Score) and outcome.model != self._backend.model:
                raise ScorerError(
                    f"The service changed its model from {self._backend.model} to {outcome.model}."
                )
        answers = iter(outcomes)
        return [
            (row, InvalidRequest(row.problem, code="bad_row") if row.problem else next(answers))
            for row, _ in batch
        ]
