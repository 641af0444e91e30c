"""Everything that routes work with."""

import asyncio
import importlib

from scorer.chat.handler import ChatHandler
from scorer.engine.interface import Engine
from scorer.guard.service_guard import Progress, ServiceGuard
from scorer.model import Model
from scorer.predict.dispatch import Dispatcher
from scorer.protocol.api import Source
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.outline import outline_of
from scorer.tasks.task import GUARD, Task


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        self.settings = settings
        self.tasks = tasks
        self.outlines = [outline_of(name, task) for name, task in tasks.items()]
        self.model = Model(engine, settings)
        self.scorer = Scorer(self.model, settings)
        self.guard = ServiceGuard(tasks[GUARD], self.model, self._fit_guard)
        self.dispatcher = Dispatcher(self.scorer, tasks, self.guard)
        self.chat = ChatHandler(self.model)

    async def _fit_guard(self, source: Source, progress: Progress) -> Task:
        # It brings in scikit-learn, which takes a second and 100 MB. Most services never need it.
        await asyncio.to_thread(importlib.import_module, "scorer.training.probe.automatic")
        from scorer.training.probe.automatic import fit_guard

        return await fit_guard(self.scorer, source, progress)
