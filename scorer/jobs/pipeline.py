"""Takes rows through the service in order, with several batches in flight and few in memory."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from typing import Generic, TypeVar

import msgspec

from scorer.client.client import SERVED_MODEL
from scorer.errors import InvalidRequest, ScorerError
from scorer.jobs.backend import Backend, Send
from scorer.jobs.work import Item, Work, is_rows_own, may_be_rows
from scorer.protocol.api import Score, ServedModel
from scorer.tables.table import Row

T = TypeVar("T")
Answered = tuple[Row, T | ScorerError]
_Batch = list[tuple[Row, Item | ScorerError]]

_FIRST_ROWS = 4
_MOST_BYTES = 2**16  # Keeps the batches in flight under the service's default queue limit.
_SECONDS = 8.0  # For a batch to come back: far inside the deadline, and little to lose in a kill.


class FailedOnRow(ScorerError):
    """A failure that may pass, or may come back at the same row."""


def answer_rows(
    backend: Backend, work: Work[T], rows: Iterable[Row], keep_going: bool = False
) -> Generator[Answered[T], None, None]:
    """Each row with its answer or its own error. Any other failure is raised, after the rows
    before it. With `keep_going`, one that may be the row's counts as its own."""
    with asyncio.Runner() as runner:
        pipeline = _Pipeline(backend, work, keep_going)
        batches = pipeline.run(rows)

        async def next_batch() -> list[Answered[T]]:
            return await anext(batches, [])

        try:
            while answered := runner.run(next_batch()):
                for row, answer in answered:
                    if isinstance(answer, ScorerError) and pipeline.stops_at(answer):
                        if may_be_rows(answer):
                            raise FailedOnRow(f"Stopped at row {row.number}: {answer.message}")
                        raise answer
                    yield row, answer
        finally:
            runner.run(batches.aclose())


class _Pipeline(Generic[T]):
    def __init__(self, backend: Backend, work: Work[T], keep_going: bool) -> None:
        self._backend, self._work, self._keep_going = backend, work, keep_going
        self._slots = asyncio.Semaphore(backend.in_flight)
        self._size = _FIRST_ROWS

    def stops_at(self, error: ScorerError) -> bool:
        return not (is_rows_own(error) or (self._keep_going and may_be_rows(error)))

    async def run(self, rows: Iterable[Row]) -> AsyncGenerator[list[Answered[T]], None]:
        pending: deque[asyncio.Task[list[Answered[T]]]] = deque()
        async with self._backend.connect() as send:
            try:
                for batch in self._batches(rows):
                    pending.append(asyncio.create_task(self._answer(send, batch)))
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
        batch: _Batch = []
        weight = 0
        for row in rows:
            try:
                if row.problem:
                    raise InvalidRequest(row.problem, code="bad_row")
                batch.append((row, item := self._work.item(row)))
                weight += len(msgspec.json.encode(item))
            except InvalidRequest as error:
                batch.append((row, error))
            if len(batch) >= self._size or weight >= _MOST_BYTES:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch

    async def _answer(self, send: Send, batch: _Batch) -> list[Answered[T]]:
        """Ends early only after a failure that stops the job."""
        answers: deque[T | ScorerError] = deque()
        if items := [item for _, item in batch if not isinstance(item, ScorerError)]:
            async with self._slots:
                started = time.monotonic()
                while len(answers) < len(items):
                    answers += await self._work.answers(send, items[len(answers) :])
                    if any(isinstance(a, ScorerError) and self.stops_at(a) for a in answers):
                        break
                fitting = len(items) * _SECONDS / max(time.monotonic() - started, 1e-6)
                if not all(isinstance(answer, ScorerError) for answer in answers):
                    await self._check_model(send, answers)
            self._size = max(1, min(int(fitting), 2 * self._size, self._work.most_rows))
        return [
            (row, item if isinstance(item, ScorerError) else answers.popleft())
            for row, item in batch
            if answers or isinstance(item, ScorerError)
        ]

    async def _check_model(self, send: Send, answers: Iterable[object]) -> None:
        """A service may restart between two tries of a batch, and no reply names its weights."""
        began = self._backend.served
        seen = [ServedModel(answer.model) for answer in answers if isinstance(answer, Score)]
        for now in seen + await send([SERVED_MODEL]):
            if isinstance(now, ServedModel) and now.differs_from(began):
                raise ScorerError(
                    f"The service changed its model from {began} to {now}. Serve the first again."
                )
