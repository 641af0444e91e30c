"""The model as requests meet it: an engine behind admission, with each caller's caches apart."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sized
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace

from scorer.admission.budget import Admission, current_budget
from scorer.admission.cost import Cost, Estimate
from scorer.engine.interface import Engine, Query, QueryResult, Sampling, Step
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.protocol.api import ServedModel
from scorer.runtime.cache_scope import cache_salt
from scorer.runtime.concurrency import raise_request_size, run_in_thread
from scorer.runtime.trace import current_trace
from scorer.settings import Settings
from scorer.text.images import ImageReader
from scorer.text.prompt_builder import PromptBuilder


class Model:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.name = engine.info.name
        self.fingerprint = engine.info.fingerprint
        self.max_tokens = engine.info.max_tokens
        self.tokenizer = engine.tokenizer
        self.can_see = not isinstance(engine.info.vision, str)
        self._images = ImageReader(engine.info.vision, settings.max_image_pixels)
        self.prompts = PromptBuilder(
            engine.tokenizer, self.max_tokens, engine.info.vocab_size, self._images
        )
        self.admission = Admission(settings, engine.info.pass_tokens, engine.info.max_sequences)
        self._settings = settings

    @property
    def served(self) -> ServedModel:
        return ServedModel(self.name, self.engine.info.precision, self.fingerprint or "")

    async def admit(self, count: Callable[[Estimate], object]) -> None:
        """Refuses or admits the whole request, whose work `count` adds up. A route that asks the
        model more than once calls this first. A part of an admitted request passes."""
        if (budget := current_budget()).admitted:
            return
        cost = await run_in_thread(lambda: self.estimate(count))
        budget.admit(cost.tokens, cost.reply_bytes)
        raise_request_size(cost.characters // 4)

    def estimate(self, count: Callable[[Estimate], object]) -> Cost:
        """Raises `TooCostly` for a request that is over a limit."""
        estimate = Estimate(self._settings, self.tokenizer, self._images)
        count(estimate)
        return estimate.total()

    async def read(self, query: Query) -> QueryResult:
        async with self.reading(query) as read:
            return await read(query)

    @asynccontextmanager
    async def reading(
        self, query: Query
    ) -> AsyncIterator[Callable[[Query], Awaitable[QueryResult]]]:
        """Counts a query once, however many parts of it are read in the block."""
        async with current_budget().reading(
            query.context, len(query.context) + len(query.trie) - 1
        ):
            yield self._read

    async def _read(self, query: Query) -> QueryResult:
        """Every value returned is finite."""
        query = replace(query, cache_salt=cache_salt(), low_priority=current_budget().is_batch)
        result = await self.engine.read(query)
        cached = 0 if query.settled else result.cached_tokens  # Not again in every round.
        current_trace().count(result.path, result.computed_tokens, cached)
        for logprobs in result.logprobs.values():
            _require_finite(sum(logprobs.values()))
        _require_finite(sum(logprob for _, logprob in result.top))
        _require_finite(sum(float(values.sum()) for values in result.hidden_states))
        return result

    async def generate(
        self, prompt: list[int], sampling: Sampling, again: bool = False
    ) -> AsyncGenerator[Step, None]:
        """Every value returned is finite. `again` says that the request has sent this prompt."""
        budget = current_budget()
        async with budget.sequence() as further, AsyncExitStack() as prefill:
            unread = 0 if again and not sampling.prompt_logprobs else len(prompt)
            await prefill.enter_async_context(budget.reading(prompt, unread))
            sampling = replace(sampling, cache_salt=cache_salt(), low_priority=further)
            async with aclosing(self.engine.generate(prompt, sampling)) as steps:
                async for step in steps:
                    await prefill.aclose()
                    budget.generated(len(step.tokens))
                    for token in (*step.prompt, *step.tokens):
                        _require_finite(sum((p for _, p in token.top), token.logprob or 0.0))
                    yield step

    def check_name(self, name: str | None) -> None:
        if self._settings.strict_model and name not in (None, self.name):
            raise self.not_served(name or "")

    def not_served(self, name: str) -> ScorerError:
        return ScorerError(
            f"`model` is {quoted(name)}, but this service has only {quoted(self.name, 200)}.",
            param="model",
            code="model_not_found",
            status=404,
        )

    def check_item_count(self, items: Sized, param: str) -> None:
        if len(items) > (limit := self._settings.max_batch_items):
            raise InvalidRequest(
                f"`{param}` has {len(items):,} entries; the limit is {limit:,} "
                "(--max-batch-items).",
                param=param,
                code="too_many_items",
            )


def _require_finite(logprob: float) -> None:
    if not math.isfinite(logprob):
        raise ScorerError(
            f"The model produced {logprob} for this input. If it runs in float16, which "
            "overflows easily, try --dtype bfloat16; otherwise its weights may be damaged.",
            code="non_finite_logprob",
        )
