"""Everything that routes work with."""

import asyncio
import importlib

from scorer.adapters.rerank import Reranker
from scorer.chat.handler import ChatHandler
from scorer.engine.interface import Engine
from scorer.errors import InvalidRequest
from scorer.guard.service_guard import Progress, ServiceGuard
from scorer.model import Model
from scorer.predict.dispatch import Dispatcher
from scorer.protocol.api import Source
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.files import load_task
from scorer.tasks.outline import outline_of
from scorer.tasks.rerank import RERANK, recipe_for
from scorer.tasks.task import GUARD, Task


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        self.settings = settings
        recipe = load_task(recipe_for(f"{settings.model} {engine.info.name}"))
        self.tasks = tasks = tasks if RERANK in tasks else tasks | {RERANK: recipe}
        self.outlines = [outline_of(name, task) for name, task in tasks.items()]
        self.model = Model(engine, settings)
        self.scorer = Scorer(self.model, settings)
        self.guard = ServiceGuard(tasks[GUARD], self.model, self._fit_guard)
        self.dispatcher = Dispatcher(self.scorer, tasks, self.guard)
        self.chat = ChatHandler(self.model)

    def reranker(self) -> Reranker:
        if not self.tasks[RERANK].ranks():
            raise InvalidRequest("The served task `rerank` has no [rerank] table. Rename it.")
        return Reranker(self.model, self.dispatcher.served(RERANK))

    async def _fit_guard(self, source: Source, progress: Progress) -> Task:
        # It brings in scikit-learn, which takes a second and 100 MB. Most services never need it.
        await asyncio.to_thread(importlib.import_module, "scorer.training.probe.automatic")
        from scorer.training.probe.automatic import fit_guard

        return await fit_guard(self.scorer, source, progress)
