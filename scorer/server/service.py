"""Everything that routes work with."""

from scorer.chat.assistant import Assistant
from scorer.engine.interface import Engine
from scorer.guard.verdict import Guard
from scorer.model import Model
from scorer.questions.dispatch import Dispatcher
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.outline import outline_of
from scorer.tasks.task import Task


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        self.settings = settings
        self.tasks = tasks
        self.outlines = [outline_of(name, task) for name, task in tasks.items()]
        self.model = Model(engine, settings)
        for task in tasks.values():
            task.check_fitted_on(self.model.served)
        self.scorer = Scorer(self.model, settings)
        self.guard = Guard(self.scorer, tasks["guard"])
        self.dispatcher = Dispatcher(self.scorer, tasks, settings.max_batch_items, self.guard)
        self.assistant = Assistant(self.model)
