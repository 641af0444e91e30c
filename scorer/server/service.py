"""Everything that routes work with."""

import sys

from scorer.chat.handler import ChatHandler
from scorer.engine.interface import Engine
from scorer.model import Model
from scorer.predict.dispatch import Dispatcher
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.outline import outline_of
from scorer.tasks.task import Task
from scorer.text.prompt_builder import PromptBuilder


class Service:
    def __init__(self, settings: Settings, engine: Engine, tasks: dict[str, Task]) -> None:
        self.settings = settings
        self.tasks = tasks
        self.outlines = [outline_of(name, task) for name, task in tasks.items()]
        self.model = Model(engine, settings)
        self.scorer = Scorer(self.model, settings)
        self.dispatcher = Dispatcher(self.scorer, tasks)
        # For /tokenize, whose text the model never reads.
        self.any_length = PromptBuilder(engine.tokenizer, sys.maxsize, engine.info.vocab_size)
        self.chat = ChatHandler(self.model)
