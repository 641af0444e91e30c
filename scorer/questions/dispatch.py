"""Takes score requests as they were sent, alone or in a batch, to their task or to the scorer."""

from collections.abc import Collection
from typing import Any, Protocol

import msgspec

from scorer.admission.claim import current_claim, reply_part
from scorer.admission.cost import TooCostly
from scorer.admission.estimate import Estimate
from scorer.api import BatchReply, BatchRequest, Score, ScoreRequest, StatesReply, StatesRequest
from scorer.cache_scope import scope_by_salt
from scorer.concurrency import map_together, off_loop, raise_request_size
from scorer.errors import ErrorReply, InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.questions.counting import CountInput, count_score
from scorer.questions.prompt_states import states_of_inputs
from scorer.scoring.ratings import expected_value
from scorer.scoring.scorer import Scorer
from scorer.tasks.library import find_task
from scorer.tasks.remembered import DIGEST, RememberedTasks
from scorer.tasks.task import Task
from scorer.wire import convert

MAX_TASK_PARTS = 2**18


class TaskApplier(Protocol):
    async def score(self, task: Task, request: ScoreRequest, sent: Collection[str]) -> Score:
        """`sent` names the fields that were sent, as for `apply_task`."""

    def counter(self, task: Task) -> CountInput: ...


class Dispatcher:
    """Its methods take unchecked data, because a task needs to know which fields were sent."""

    def __init__(
        self, scorer: Scorer, tasks: dict[str, Task], max_items: int, applier: TaskApplier
    ) -> None:
        self._applier = applier
        self._scorer = scorer
        self._tasks = tasks
        self._remembered = RememberedTasks()
        self._max_items = max_items

    async def score(self, fields: Any) -> Score:
        self._note_remembered([fields])
        return await self._score(fields, _Reader(self._tasks, self._remembered))

    async def score_batch(self, fields: Any) -> BatchReply:
        items = (await off_loop(lambda: convert(fields, BatchRequest))).items
        self._check_count(len(items), "items")
        current_claim().is_batch = True
        self._note_remembered([fields, *items])
        defaults = {name: value for name, value in fields.items() if name != "items"}
        model, reader = self._scorer.model, _Reader(self._tasks, self._remembered)

        def whole(item: Any) -> Any:
            return defaults | item if isinstance(item, dict) else item

        def count(estimate: Estimate) -> None:
            # Every item is checked with the defaults in it, even one that fails. A task, only once.
            repeated = len(msgspec.json.encode(defaults | {"task": None})) * len(items)
            model.estimate(lambda checking: checking.add(characters=repeated))
            for item in items:
                reader.count(estimate, whole(item), self._applier)

        async def score_item(item: Any) -> Score | ErrorReply:
            outcome: Score | ErrorReply
            try:
                outcome = await self._score(whole(item), reader)
            except (Overloaded, Unavailable, TooCostly):
                raise  # Not this item's fault: the client should send the batch again, or in parts.
            except ScorerError as error:
                outcome = error.reply()
            return await off_loop(lambda: reply_part(outcome))

        await model.admit(count)
        return BatchReply("list", await map_together(score_item, items))

    async def states(self, request: StatesRequest) -> StatesReply:
        self._check_count(len(request.inputs), "inputs")
        current_claim().is_batch = True
        raise_request_size(self._remembered.size_of(request.task))
        task = await off_loop(lambda: _Reader(self._tasks, self._remembered).task(request.task))
        self._scorer.model.check_name(task.model)
        return await states_of_inputs(self._scorer, task, request.inputs)

    def _note_remembered(self, requests: list[Any]) -> None:
        """A digest is short, but its task is as much work as if it had been sent."""
        tasks = (fields.get("task") for fields in requests if isinstance(fields, dict))
        raise_request_size(max(map(self._remembered.size_of, tasks), default=0))

    def _check_count(self, count: int, param: str) -> None:
        if count > self._max_items:
            raise InvalidRequest(
                f"`{param}` has {count:,} entries; the limit is {self._max_items:,} "
                "(--max-batch-items).",
                param=param,
                code="too_many_items",
            )

    async def _score(self, fields: Any, reader: "_Reader") -> Score:
        request, task = await off_loop(lambda: reader.read(fields))
        self._scorer.model.check_name(request.model)
        scope_by_salt(request.cache_salt)
        if task:
            sent = [name for name, value in fields.items() if value is not None]
            score = await self._applier.score(task, request, sent)
        elif request.input is not None:
            raise InvalidRequest("`input` has no meaning without `task`.", param="input")
        else:
            score = await self._scorer.score(request)
        if score.omitted_mass is None:
            score.expected_value = expected_value(score.probabilities)
        return score


class _Reader:
    """Checks the items of one request. A task that they share is read once."""

    def __init__(self, library: dict[str, Task], remembered: RememberedTasks) -> None:
        self._library, self._remembered = library, remembered
        self._parts = 0
        self._tasks: dict[int, Task | ScorerError] = {}
        self._counters: dict[int, CountInput] = {}

    def read(self, fields: Any) -> tuple[ScoreRequest, Task | None]:
        request = convert(fields, ScoreRequest)
        if request.task is None:
            return request, None
        if (key := id(fields["task"])) not in self._tasks:
            try:
                self._tasks[key] = self.task(request.task)
            except TooCostly:
                raise
            except ScorerError as error:
                self._tasks[key] = error
        if isinstance(task := self._tasks[key], ScorerError):
            raise task.with_traceback(None)
        return request, task

    def task(self, given: str | dict[str, Any]) -> Task:
        if isinstance(given, str) and given.startswith(DIGEST) and given not in self._library:
            return self._remembered.find(given)
        self._count_parts(given)
        task = find_task(self._library, given)
        if isinstance(given, dict):
            self._remembered.keep(given, task)
        return task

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

    def count(self, estimate: Estimate, fields: Any, applier: TaskApplier) -> None:
        try:
            request, task = self.read(fields)
            if task is None:
                count_score(estimate, request)
                return
            if id(task) not in self._counters:
                self._counters[id(task)] = applier.counter(task)
            self._counters[id(task)](estimate, request)
        except TooCostly:
            raise
        except ScorerError:
            return  # It will fail in the same way in its turn, and have that error for its reply.
