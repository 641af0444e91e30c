"""The model as requests meet it: an engine behind admission, and what its context can hold."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing

from scorer.admission import Admission
from scorer.api import Message
from scorer.engine.interface import Engine, Query, Reading, Sampling, Step
from scorer.errors import InvalidRequest, ScorerError, TooLong, quoted
from scorer.settings import Settings
from scorer.text.template import ChatTemplate, message_text
from scorer.trace import current_trace


class Model:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.name = engine.info.name
        self.max_tokens = engine.info.max_tokens
        self.tokenizer = engine.tokenizer
        self.template = ChatTemplate(engine.tokenizer)
        self.admission = Admission(settings.max_queued_tokens)
        self._strict = settings.strict_model

    async def read(self, query: Query) -> Reading:
        """Every value returned is finite."""
        with self.admission.hold(len(query.context) + len(query.trie) - 1):
            reading = await self.engine.read(query)
        current_trace().count(reading.path, reading.computed_tokens, reading.cached_tokens)
        for logprobs in reading.logprobs.values():
            _require_finite(sum(logprobs.values()))
        _require_finite(sum(logprob for _, logprob in reading.top))
        _require_finite(sum(float(values.sum()) for values in reading.tapped))
        return reading

    async def generate(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Step, None]:
        """Every value returned is finite. The caller holds admission, for all its choices."""
        async with aclosing(self.engine.generate(prompt, sampling)) as steps:
            async for step in steps:
                for token in (*step.prompt, *step.tokens):
                    _require_finite(sum((value for _, value in token.top), token.logprob or 0.0))
                yield step

    def check_name(self, name: str | None) -> None:
        if self._strict and name not in (None, self.name):
            raise ScorerError(
                f"`model` is {quoted(name or '')}, but this service has only "
                f"{quoted(self.name, 200)}.",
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
