"""The model as requests meet it: an engine behind admission, and what its context can hold."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace

from scorer.admission.claim import Admission, current_claim
from scorer.admission.cost import Cost
from scorer.admission.estimate import Estimate
from scorer.api import Message, ServedModel
from scorer.cache_scope import cache_salt
from scorer.concurrency import off_loop, raise_request_size
from scorer.engine.interface import Engine, Query, Reading, Sampling, Step
from scorer.errors import InvalidRequest, ScorerError, TooLong, quoted
from scorer.settings import Settings
from scorer.text.template import ChatTemplate, message_text
from scorer.trace import current_trace


class Model:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.name = engine.info.name
        self.fingerprint = engine.info.fingerprint
        self.max_tokens = engine.info.max_tokens
        self.tokenizer = engine.tokenizer
        self.template = ChatTemplate(engine.tokenizer)
        self.admission = Admission(settings, engine.info.pass_tokens, engine.info.max_sequences)
        self._settings = settings

    @property
    def served(self) -> ServedModel:
        return ServedModel(self.name, self.engine.info.precision, self.fingerprint or "")

    async def admit(self, count: Callable[[Estimate], object]) -> None:
        """Refuses or admits the whole request, whose work `count` adds up. A route that asks the
        model more than once calls this first. A part of an admitted request passes."""
        if (claim := current_claim()).admitted:
            return
        cost = await off_loop(lambda: self.estimate(count))
        claim.admit(cost.tokens, cost.reply_bytes)
        raise_request_size(cost.characters // 4)

    def estimate(self, count: Callable[[Estimate], object]) -> Cost:
        """Raises `TooCostly` for a request that is over a limit."""
        estimate = Estimate(self._settings, self.tokenizer)
        count(estimate)
        return estimate.total()

    async def read(self, query: Query) -> Reading:
        async with self.reading(query) as read:
            return await read(query)

    @asynccontextmanager
    async def reading(self, query: Query) -> AsyncIterator[Callable[[Query], Awaitable[Reading]]]:
        """Counts a query once, however many parts of it are read in the block."""
        async with current_claim().reading(query.context, len(query.context) + len(query.trie) - 1):
            yield self._read

    async def _read(self, query: Query) -> Reading:
        """Every value returned is finite."""
        query = replace(query, cache_salt=cache_salt(), gives_way=current_claim().is_batch)
        reading = await self.engine.read(query)
        cached = 0 if query.settled else reading.cached_tokens  # Not again in every round.
        current_trace().count(reading.path, reading.computed_tokens, cached)
        for logprobs in reading.logprobs.values():
            _require_finite(sum(logprobs.values()))
        _require_finite(sum(logprob for _, logprob in reading.top))
        _require_finite(sum(float(values.sum()) for values in reading.tapped))
        return reading

    async def generate(
        self, prompt: list[int], sampling: Sampling, again: bool = False
    ) -> AsyncGenerator[Step, None]:
        """Every value returned is finite. `again` says that the request has sent this prompt."""
        claim = current_claim()
        async with claim.sequence() as further, AsyncExitStack() as prefill:
            unread = 0 if again and not sampling.prompt_logprobs else len(prompt)
            await prefill.enter_async_context(claim.reading(prompt, unread))
            sampling = replace(sampling, cache_salt=cache_salt(), gives_way=further)
            async with aclosing(self.engine.generate(prompt, sampling)) as steps:
                async for step in steps:
                    await prefill.aclose()
                    claim.generated(len(step.tokens))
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

    def check_messages(self, messages: list[Message]) -> None:
        """Refuses what cannot fit before the template spends seconds on it."""
        if len(messages) > self.max_tokens:
            raise self._far_too_long("messages", f"{len(messages):,} entries")
        texts = (message_text(m, f"messages[{i}]") for i, m in enumerate(messages))
        self.refuse_if_far_too_long("".join(texts), "messages")

    def refuse_if_far_too_long(self, text: str, param: str) -> None:
        if self.tokenizer.surely_exceeds(text, self.max_tokens):
            raise self._far_too_long(param, f"about {len(text):,} characters")

    def _far_too_long(self, param: str, size: str) -> TooLong:
        return TooLong(
            param, f"has {size}, which is more than the model's limit of {self.max_tokens} tokens."
        )

    def check_token_ids(self, ids: list[int], param: str) -> None:
        size = self.engine.info.vocab_size
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < size:
                raise InvalidRequest(
                    f"`{param}` has the token id {token}; this model's ids run from 0 to "
                    f"{size - 1}.",
                    param=param,
                    code="invalid_token_id",
                )


def _require_finite(logprob: float) -> None:
    if not math.isfinite(logprob):
        raise ScorerError(
            f"The model produced {logprob} for this input. If it runs in float16, which "
            "overflows easily, try --dtype bfloat16; otherwise its weights may be damaged.",
            code="non_finite_logprob",
        )
