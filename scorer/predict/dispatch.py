"""Takes score requests as they were sent, alone or in a batch, to their predictors."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

import msgspec

from scorer.admission.budget import current_budget, reply_part
from scorer.admission.cost import Estimate, TooCostly
from scorer.errors import ErrorReply, InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.predict.compile import state_reader
from scorer.predict.hidden_states import States
from scorer.predict.library import TaskLibrary, TaskLookup
from scorer.predict.predictor import Input, Plan
from scorer.protocol.api import (
    BatchReply,
    BatchRequest,
    InputStates,
    Score,
    ScoreRequest,
    StatesReply,
    StatesRequest,
)
from scorer.protocol.decoding import convert
from scorer.runtime.cache_scope import scope_by_salt
from scorer.runtime.concurrency import map_together, raise_request_size, run_in_thread
from scorer.scoring.prediction import Prediction
from scorer.scoring.scorer import Scorer
from scorer.tasks.readouts import SINGLE

T = TypeVar("T")


class Dispatcher:
    """Its methods take unchecked data, because a task needs to know which fields were sent."""

    def __init__(self, scorer: Scorer, library: TaskLibrary) -> None:
        self._scorer, self._model = scorer, scorer.model
        self._library = library

    async def score(self, fields: Any) -> Score:
        return await self._score(fields, self._lookup([fields]))

    async def score_batch(self, fields: Any) -> BatchReply:
        items = (await run_in_thread(lambda: convert(fields, BatchRequest))).items
        self._model.check_item_count(items, "items")
        current_budget().is_batch = True
        lookup = self._lookup([fields, *items])
        defaults = {name: value for name, value in fields.items() if name != "items"}

        def whole(item: Any) -> Any:
            return defaults | item if isinstance(item, dict) else item

        def plan_item(item: Any) -> Plan[Prediction]:
            _scope(fields := whole(item))  # An image is encoded again under each salt.
            return self._plan(fields, lookup)

        def count(estimate: Estimate) -> None:
            # Every item is checked with the defaults in it, even one that fails. A task, only once.
            repeated = len(msgspec.json.encode(defaults | {"task": None})) * len(items)
            self._model.estimate(lambda checking: checking.add(characters=repeated))
            copy_context().run(_count_items, estimate, plan_item, items)

        async def score_item(item: Any) -> Score | ErrorReply:
            outcome = await _or_own_error(self._score(whole(item), lookup))
            return await run_in_thread(lambda: reply_part(outcome))

        await self._model.admit(count)
        return BatchReply("list", await map_together(score_item, items))

    async def states(self, request: StatesRequest) -> StatesReply:
        """The hidden states that `scorer calibrate` fits a task to."""
        self._model.check_item_count(request.inputs, "inputs")
        current_budget().is_batch = True
        lookup = self._lookup([{"task": request.task}])
        task = await run_in_thread(lambda: lookup.task(request.task))
        self._model.check_name(task.model)
        reader = await run_in_thread(lambda: state_reader(task, self._scorer))
        mean, last = reader.usual_layers()
        options = ScoreRequest(chat_template_kwargs=task.chat_template_kwargs)
        base64_bytes = len(mean + last) * reader.shape.width * SINGLE.itemsize * 4 / 3

        def plan(values: dict[str, Any]) -> Plan[States]:
            return reader.plan(Input(options, values), mean, last)

        def count(estimate: Estimate) -> None:
            estimate.add(reply_bytes=len(request.inputs) * base64_bytes)
            _count_items(estimate, plan, request.inputs)

        async def read(values: dict[str, Any]) -> InputStates:
            states, _ = await (await run_in_thread(lambda: plan(values))).run()
            return reply_part(InputStates(states.astype(SINGLE).tobytes()))

        await self._model.admit(count)
        found = await map_together(lambda values: _or_own_error(read(values)), request.inputs)
        data = [InputStates(error=e.error) if isinstance(e, ErrorReply) else e for e in found]
        return StatesReply(mean, last, data)

    def _lookup(self, requests: list[Any]) -> TaskLookup:
        """A digest is short, but its task is as much work as if it had been sent."""
        tasks = (fields.get("task") for fields in requests if isinstance(fields, dict))
        raise_request_size(max(map(self._library.cache.size_of, tasks), default=0))
        return TaskLookup(self._library)

    def _plan(self, fields: Any, lookup: TaskLookup) -> Plan[Prediction]:
        request = convert(fields, ScoreRequest)
        predictor = lookup.predictor(fields.get("task"))
        self._model.check_name(request.model)
        if request.task is None and request.input is not None:
            raise InvalidRequest("`input` has no meaning without `task`.", param="input")
        sent = [name for name, value in fields.items() if value is not None]
        return predictor.plan(Input(request, request.input or {}, sent))

    async def _score(self, fields: Any, lookup: TaskLookup) -> Score:
        _scope(fields)
        plan = await run_in_thread(lambda: self._plan(fields, lookup))
        # A raw prompt is just one query, which is admitted at its exact size.
        if fields.get("task") is not None or (self._model.can_see and "messages" in fields):
            await self._model.admit(plan.count)
        return (await plan.run()).reply(self._model.name)


def _scope(fields: Any) -> None:
    scope_by_salt(isinstance(fields, dict) and fields.get("cache_salt"))


def _count_items(estimate: Estimate, plan: Callable[[T], Plan[Any]], items: Sequence[T]) -> None:
    for item in items:
        try:
            plan(item).count(estimate)
        except TooCostly:
            raise
        except ScorerError:
            continue  # It will fail in the same way in its turn, and have that error for its reply.


async def _or_own_error(work: Awaitable[T]) -> T | ErrorReply:
    try:
        return await work
    except (Overloaded, Unavailable, TooCostly):
        raise  # Not this item's fault: the client should send the batch again, or in parts.
    except ScorerError as error:
        return error.reply()
