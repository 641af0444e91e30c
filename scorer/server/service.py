"""Everything that routes work with."""

from scorer.chat.assistant import Assistant
from scorer.engine.interface import Engine
from scorer.guard.verdict import Guard
from scorer.model import Model
from scorer.questions.dispatch import Dispatcher
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.task import Task


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        for task in tasks.values():
            task.check_fitted_on(engine.info.name)
        self.settings = settings
        self.tasks = tasks
        self.model = Model(engine, settings)
        self.scorer = Scorer(self.model, settings)
        self.guard = Guard(self.scorer, tasks["guard"])
        self.dispatcher = Dispatcher(self.scorer, tasks, settings.max_batch_items, self.guard)
        self.assistant = Assistant(self.model)
