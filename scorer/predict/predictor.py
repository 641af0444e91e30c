"""What every predictor is: something that plans the answer to one input.

A plan holds a piece of work together with its cost. Only the innermost predictors read the model,
and a wrapper builds on their plans, so it cannot add work that admission does not know of.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from scorer.admission.cost import Estimate
from scorer.protocol.api import ScoreRequest
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.scoring.prediction import Prediction

T = TypeVar("T")
R = TypeVar("R")


class Cuts(NamedTuple):
    """What a rerank request allows to go unread. The first three count tokens."""

    query: int | None = None
    document: int | None = None
    prompt: int | None = None  # A document is cut until the whole prompt has no more.
    windows: int | None = None
    keep_end: bool = False


class Input(NamedTuple):
    request: ScoreRequest
    values: Mapping[str, Any]  # For the task's placeholders.
    sent: Collection[str] = ()  # The fields that the caller gave, at their default values or not.
    context_ids: Sequence[int] = ()  # Tokens whose logprobs after the context a fit needs.
    cuts: Cuts = Cuts()
    baseline: Sequence[float] = ()  # The logprobs of a query's tokens after an empty document.

    def with_values(self, changes: Mapping[str, Any]) -> "Input":
        return self._replace(values={**self.values, **changes})


@dataclass(frozen=True)
class Plan(Generic[T]):
    """Making and counting one is cheap: no template is filled until it runs."""

    count: Callable[[Estimate], None]
    run: Callable[[], Awaitable[T]]

    def then(self, step: Callable[[T], R], tokens: int = 0) -> "Plan[R]":
        """Adds a step that needs no model. `tokens` is its size, as `run_in_thread` takes it."""

        async def run() -> R:
            result = await self.run()
            return await run_in_thread(lambda: step(result), tokens=tokens)

        return Plan(self.count, run)

    def and_then(self, other: "Plan[R]") -> "Plan[tuple[T, R]]":
        async def run() -> tuple[T, R]:
            return await self.run(), await other.run()

        return Plan(self.also_counting(other.count).count, run)

    def also_counting(self, more: Callable[[Estimate], None]) -> "Plan[T]":
        def count(estimate: Estimate) -> None:
            self.count(estimate)
            more(estimate)

        return Plan(count, self.run)


def for_each(items: Sequence[T], plan: Callable[[T], Plan[R]], at_once: int) -> Plan[list[R]]:
    def count(estimate: Estimate) -> None:
        for item in items:
            plan(item).count(estimate)

    return Plan(count, lambda: map_together(lambda item: plan(item).run(), items, at_once))


class Predictor(Protocol):
    def plan(self, given: Input) -> Plan[Prediction]:
        """Raises `ScorerError` for an input that it cannot answer."""


class Deferred(NamedTuple):
    """A predictor that is found only when it runs. Its plans cost what those of `like` do."""

    find: Callable[[], Awaitable[Predictor]]
    like: Predictor

    def plan(self, given: Input) -> Plan[Prediction]:
        async def run() -> Prediction:
            predictor = await self.find()
            return await (await run_in_thread(lambda: predictor.plan(given))).run()

        return Plan(self.like.plan(given).count, run)
