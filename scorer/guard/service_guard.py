"""A service's guard: the one that it was given, a stored one, or one that it fits on first use."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from scorer.errors import GUARD_FITTING, ScorerError, Unavailable, for_user
from scorer.guard.stored import kept_path, stored_guard
from scorer.model import Model
from scorer.protocol.api import Source
from scorer.tasks.files import save_task
from scorer.tasks.task import Task

log = logging.getLogger(__name__)

Progress = Callable[[float], None]  # Takes the share of the work that is done.
Fitter = Callable[[Source, Progress], Awaitable[Task]]


class ServiceGuard:
    def __init__(self, given: Task, model: Model, fitter: Fitter) -> None:
        self.given, self._model, self._fitter = given, model, fitter
        self._fits: dict[Source | None, _Fit] = {}

    async def fitted(self, source: Source) -> Task:
        """Raises while it is being fitted, and for good if the fit failed its check."""
        if stored := await asyncio.to_thread(stored_guard, self._model, source):
            return stored
        key = None if self._model.engine.info.hidden else source  # A probe serves both sources.
        if key not in self._fits:
            self._fits[key] = _Fit(self._model, self._fitter, source)
        outcome = (fit := self._fits[key]).outcome
        if outcome is None:
            raise Unavailable(
                f"The guard is being fitted to this model, and is {fit.percent}% done.",
                code=GUARD_FITTING,
            )
        if isinstance(outcome, Task):
            return outcome
        if outcome.status >= 500:  # It may pass, so the next request begins again.
            del self._fits[key]
        raise ScorerError(outcome.message, code=outcome.code, status=outcome.status)


class _Fit:
    """Runs in the background, and shares nothing with the request that began it."""

    def __init__(self, model: Model, fitter: Fitter, source: Source) -> None:
        self.percent = 0
        self.outcome: Task | ScorerError | None = None
        self._running = asyncio.create_task(
            self._run(model, fitter, source), context=contextvars.Context()
        )

    async def _run(self, model: Model, fitter: Fitter, source: Source) -> None:
        log.info("Fitting the guard to %s. Other requests go first.", model.name)
        try:
            task = await fitter(source, self._advance)
        except Exception as error:
            self.outcome = for_user(error)
            log.error("The guard was not fitted. %s", self.outcome.message)
            return
        await asyncio.to_thread(_keep, task, model, source)
        self.outcome = task
        log.info("The guard is ready.")

    def _advance(self, share: float) -> None:
        before, self.percent = self.percent, int(100 * share)
        if self.percent // 10 > before // 10:
            log.info("Fitting the guard: %d%% done.", self.percent)


def _keep(task: Task, model: Model, source: Source) -> None:
    """If a replica that shares the cache was first, both use its fit."""
    if not (path := kept_path(model, source)):
        return
    with suppress(OSError):  # The write says why.
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not stored_guard(model, source):
            save_task(task, path)
            log.info("The guard is kept in %s.", path)
    except ScorerError as error:
        log.warning("%s The guard will be fitted again after a restart.", error.message)
