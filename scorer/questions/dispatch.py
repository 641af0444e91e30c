"""Takes score requests as they were sent, alone or in a batch, to their task or to the scorer."""

from typing import Any

from scorer.api import BatchReply, BatchRequest, Score, ScoreRequest
from scorer.concurrency import map_together
from scorer.errors import ErrorReply, InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.questions.apply import apply_task
from scorer.scoring.scorer import Scorer
from scorer.tasks.library import find_task
from scorer.tasks.task import Task
from scorer.wire import convert


class Dispatcher:
    """Its methods take unchecked data, because a task needs to know which fields were sent."""

    def __init__(self, scorer: Scorer, tasks: dict[str, Task], max_items: int) -> None:
        self._scorer = scorer
        self._tasks = tasks
        self._max_items = max_items

    async def score(self, fields: Any) -> Score:
        request = convert(fields, ScoreRequest)
        self._scorer.model.check_name(request.model)
        if request.task is not None:
            sent = [name for name, value in fields.items() if value is not None]
            task = find_task(self._tasks, request.task)
            return await apply_task(self._scorer, task, request, sent)
        if request.input is not None:
            raise InvalidRequest("`input` has no meaning without `task`.", param="input")
        return await self._scorer.score(request)

    async def score_batch(self, fields: Any) -> BatchReply:
        items = convert(fields, BatchRequest).items
        if len(items) > self._max_items:
            raise InvalidRequest(
                f"`items` has {len(items):,} entries; the limit is {self._max_items:,} "
                "(--max-batch-items).",
                param="items",
                code="too_many_items",
            )
        defaults = {name: value for name, value in fields.items() if name != "items"}

        async def score_item(item: Any) -> Score | ErrorReply:
            try:
                return await self.score(defaults | item if isinstance(item, dict) else item)
            except (Overloaded, Unavailable):
                raise  # Not this item's fault: the client should send the batch again.
            except ScorerError as error:
                return error.reply()

        return BatchReply("list", await map_together(score_item, items))
