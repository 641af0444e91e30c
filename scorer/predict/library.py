"""Finds the task that a request means: one that is served, written out, or named by its digest."""

from functools import cache, partial
from typing import Any

import msgspec

from scorer.admission.cost import TooCostly
from scorer.errors import TASK_FAULTS, InvalidRequest, ScorerError, quoted
from scorer.guard.service_guard import ServiceGuard
from scorer.predict.compile import compile_task, served_guard
from scorer.predict.predictor import Input, Predictor
from scorer.predict.served import Served
from scorer.predict.task_cache import DIGEST, TaskCache
from scorer.protocol.api import ScoreRequest
from scorer.scoring.scorer import Scorer
from scorer.tasks.parsing import parse_task
from scorer.tasks.task import GUARD, Task

MAX_TASK_PARTS = 2**18


class TaskLibrary:
    """A service's tasks. Raises for one that was fitted on another model."""

    def __init__(
        self, tasks: dict[str, Task], scorer: Scorer, guard: ServiceGuard, sent: TaskCache
    ) -> None:
        self.tasks, self.guard, self.cache = tasks, guard, sent
        self.compile = partial(compile_task, scorer=scorer, guard=guard)
        self.served = cache(self._compile_served)
        for name, task in tasks.items():
            try:
                task.check_fitted_on(scorer.model.served)
            except ScorerError as error:
                raise ScorerError(
                    f"Cannot serve {name}: {error.message}", code=error.code
                ) from None

    def check(self, name: str, earlier: Task) -> None:
        """Raises for a task that could answer nothing, before it takes a working one's place."""
        task = self.tasks[name]
        if earlier.ranks() and not task.ranks():
            raise ScorerError(f"Cannot serve {name}: It no longer has a [rerank] table.")
        try:
            given = Input(ScoreRequest(), dict.fromkeys(task.columns(), ""))
            TaskLookup(self).predictor(name).plan(given)
        except ScorerError as error:
            if error.code in TASK_FAULTS:
                raise ScorerError(f"Cannot serve {name}: {error.message}") from None

    def _compile_served(self, name: str | None) -> Predictor:
        if name is None:
            return self.compile(None)
        return Served(self.compile(task := self.tasks[name]), name, task)


class TaskLookup:
    """For one request. A task that its items share is read and compiled once."""

    def __init__(self, library: TaskLibrary) -> None:
        self._library = library
        self._parts = 0
        self._found: dict[int | str, Predictor | ScorerError] = {}

    def predictor(self, given: str | dict[str, Any] | None) -> Predictor:
        if given == GUARD:
            served_guard(self._library.guard)  # Refuses one that was never fitted.
        if given is None or (isinstance(given, str) and given in self._library.tasks):
            return self._library.served(given)
        if (key := given if isinstance(given, str) else id(given)) not in self._found:
            try:
                self._found[key] = self._library.compile(self.task(given))
            except TooCostly:
                raise
            except ScorerError as error:
                self._found[key] = error
        if isinstance(found := self._found[key], ScorerError):
            raise found.with_traceback(None)
        return found

    def task(self, given: str | dict[str, Any]) -> Task:
        library = self._library
        if isinstance(given, dict):
            self._count_parts(given)
            library.cache.keep(given, task := parse_task(given))
            return task
        if given in library.tasks:
            return library.tasks[given]
        if given.startswith(DIGEST):
            return library.cache.find(given)
        raise InvalidRequest(
            f"There is no task {quoted(given)}. This service has: {', '.join(library.tasks)}. Add "
            "one with `scorer serve --task NAME=FILE`.",
            param="task",
            code="task_not_found",
        )

    def _count_parts(self, task: object) -> None:
        """Each is a step in reading a task, which must be done before its cost can be known."""
        text = msgspec.json.encode(task).replace(b'\\"', b"")
        self._parts += text.count(b'"') // 2 + text.count(b"{") + text.count(b"}")
        if self._parts > MAX_TASK_PARTS:
            raise TooCostly(
                f"has tasks with {self._parts:,} strings and braces",
                MAX_TASK_PARTS,
                "a task that is served by name has none",
                "invalid_task",
            )
