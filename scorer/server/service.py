"""Everything that routes work with."""

import asyncio
import copy
import importlib
from typing import Self

from scorer.adapters.rerank import Reranker
from scorer.chat.handler import ChatHandler
from scorer.engine.interface import Engine
from scorer.errors import InvalidRequest
from scorer.guard.service_guard import Progress, ServiceGuard
from scorer.model import Model
from scorer.predict.dispatch import Dispatcher
from scorer.predict.library import TaskLibrary
from scorer.predict.task_cache import TaskCache
from scorer.protocol.api import Source, TaskVersion
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.files import load_task
from scorer.tasks.outline import outline_of
from scorer.tasks.rerank import RERANK, recipe_for
from scorer.tasks.task import GUARD, Task


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        self.settings = settings
        self.model = Model(engine, settings)
        self.scorer = Scorer(self.model, settings)
        self.chat = ChatHandler(self.model)
        self.guard = ServiceGuard(tasks[GUARD], self.model, self._fit_guard)
        self._serve(tasks, TaskCache())

    def with_tasks(self, tasks: dict[str, Task]) -> Self:
        """Another, which shares the model, the tasks that were sent, and any fit of the guard."""
        other = copy.copy(self)
        other.guard = copy.copy(self.guard)
        other.guard.given = tasks[GUARD]
        other._serve(tasks, self._library.cache)
        for name, task in tasks.items():
            if task != (earlier := self._library.tasks[name]):
                other._library.check(name, earlier)
        return other

    def _serve(self, tasks: dict[str, Task], sent: TaskCache) -> None:
        if RERANK not in tasks:
            recipe = recipe_for(f"{self.settings.model} {self.model.name}")
            tasks = tasks | {RERANK: load_task(recipe)}
        self.outlines = [outline_of(name, task) for name, task in tasks.items()]
        self.versions = {each.name: TaskVersion(each.name, each.digest) for each in self.outlines}
        self._library = TaskLibrary(tasks, self.scorer, self.guard, sent)
        self.dispatcher = Dispatcher(self.scorer, self._library)

    def reranker(self) -> Reranker:
        if not self._library.tasks[RERANK].ranks():
            raise InvalidRequest("The served task `rerank` has no [rerank] table. Rename it.")
        return Reranker(self.model, self._library.served(RERANK), self.versions[RERANK])

    async def _fit_guard(self, source: Source, progress: Progress) -> Task:
        # It brings in scikit-learn, which takes a second and 100 MB. Most services never need it.
        await asyncio.to_thread(importlib.import_module, "scorer.training.probe.automatic")
        from scorer.training.probe.automatic import fit_guard

        return await fit_guard(self.scorer, source, progress)
