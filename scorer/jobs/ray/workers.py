"""Ray workers that each run a private `scorer serve`. The job's own process reads and writes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import ray

from scorer.client.client import SERVED_MODEL
from scorer.client.local import local_service
from scorer.client.transport import AsyncTransport, Call
from scorer.errors import ScorerError, Unavailable
from scorer.jobs.backend import Send, send_all
from scorer.protocol.api import ServedModel

log = logging.getLogger(__name__)

_RESTARTS = 3  # In a row, for one worker, without a batch scored in between.
_LOSSES = 4  # Workers that may be lost under one batch before it is taken for the cause.


class EngineActor:
    """Failures are returned, since Ray would wrap a raised one in a traceback."""

    async def start(self, model: str, environment: dict[str, str]) -> ServedModel | ScorerError:
        self._service = ExitStack()  # Never closed: the service ends when this process does.
        try:
            service = local_service(model, progress=log.info, environment=environment)
            address = await asyncio.to_thread(self._service.enter_context, service)
            self._transport = AsyncTransport(address.url, address.api_key)
            return await self._transport.send(SERVED_MODEL)
        except ScorerError as error:
            return error

    async def send(self, calls: Sequence[Call[Any]]) -> list[Any] | ScorerError:
        """One failure stands for all if the engine is gone."""
        results = await send_all(self._transport, calls)
        return next((r for r in results if isinstance(r, ScorerError) and r.status == 503), results)


@dataclass(eq=False)
class _Worker:
    actor: Any
    started: Any  # Ray's reference to the result of `start`.
    lost: asyncio.Event
    cause: str = ""
    has_scored: bool = False
    busy: int = 0


class RayWorkers:
    """Ready once one engine is. The others, and replacements for lost ones, join as they load."""

    def __init__(
        self,
        model: str,
        environment: dict[str, str],
        share: dict[str, float],
        workers: int,
        in_flight: int,
    ) -> None:
        self.in_flight = workers * in_flight
        self._engine = model, environment
        self._actors = ray.remote(EngineActor).options(scheduling_strategy="SPREAD", **share)
        self._each = in_flight
        self._ready: list[_Worker] = []
        self._changed = asyncio.Event()
        self._left, self._last_cause = workers, ""
        log.warning("Loading %s on %d Ray workers.", model, workers)
        self._first = [self._launch() for _ in range(workers)]
        self.served = _first_loaded([worker.started for worker in self._first])

    def _launch(self) -> _Worker:
        actor = self._actors.remote()
        return _Worker(actor, actor.start.remote(*self._engine), asyncio.Event())

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        keepers = [asyncio.create_task(self._keep_running(worker)) for worker in self._first]
        try:
            yield self._send
        finally:
            for keeper in keepers:
                keeper.cancel()

    async def _keep_running(self, worker: _Worker) -> None:
        restarts = 0
        while True:
            if isinstance(started := await _result(worker.started), ScorerError):
                worker.cause = started.message
            elif started.differs_from(self.served):  # Machines may choose different precisions.
                worker.cause = f"It loaded {started}, not {self.served}. Set SCORER_DTYPE."
            else:
                self._ready.append(worker)
                self._changed.set()
                await worker.lost.wait()
            ray.kill(worker.actor)
            restarts = 1 if worker.has_scored else restarts + 1
            if restarts > _RESTARTS:
                break
            log.warning("Lost a Ray worker, and starting another. %s", worker.cause)
            worker = self._launch()
        log.warning("Giving up on a Ray worker. %s", worker.cause)
        self._left, self._last_cause = self._left - 1, worker.cause
        self._changed.set()

    async def _send(self, calls: Sequence[Call[Any]]) -> list[Any]:
        for _ in range(_LOSSES):
            worker = await self._least_busy()
            worker.busy += 1
            outcomes: list[Any] | ScorerError = await _result(worker.actor.send.remote(calls))
            worker.busy -= 1
            self._changed.set()
            if not isinstance(outcomes, ScorerError):
                worker.has_scored = True
                return outcomes
            if worker in self._ready:
                self._ready.remove(worker)
                worker.cause = (
                    "Its engine stopped." if outcomes.code == "no_service" else outcomes.message
                )
                worker.lost.set()
        raise Unavailable(f"{_LOSSES} Ray workers were lost on the same rows. {worker.cause}")

    async def _least_busy(self) -> _Worker:
        while not (free := [worker for worker in self._ready if worker.busy < self._each]):
            if not self._left:
                raise Unavailable(f"No Ray worker is left. {self._last_cause}")
            self._changed.clear()
            await self._changed.wait()
        return min(free, key=lambda worker: worker.busy)


def _first_loaded(starting: list[Any]) -> ServedModel:
    """A worker that fails is the first to answer, so only the failure of all ends the job."""
    failures = []
    while starting:
        (started,), starting = ray.wait(starting)
        try:
            result: ServedModel | ScorerError = ray.get(started)
        except ray.exceptions.RayError as error:
            result = Unavailable(f"A Ray worker could not start: {error}")
        if not isinstance(result, ScorerError):
            return result
        failures.append(result)
    raise failures[0]


async def _result(reference: Any) -> Any:
    try:
        return await reference
    except ray.exceptions.RayError as error:
        return Unavailable(str(error).splitlines()[0])
