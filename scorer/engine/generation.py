"""Generation in plain data: token ids in, token ids and their logprobs out."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from scorer.errors import InvalidRequest, ScorerError
from scorer.trace import current_trace

if TYPE_CHECKING:
    from scorer.engine.connection import Connection

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    options: dict[str, Any]  # Under the names of vLLM's `SamplingParams`.
    seed: int | None = None
    top_logprobs: int | None = None  # None asks for no logprobs at all.
    prompt_logprobs: bool = False
    grammar: str | None = None  # A structural tag that `GrammarTrial` has passed.


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float | None = None
    top: list[tuple[int, float]] = field(default_factory=list)  # Most likely first.


@dataclass(frozen=True)
class Step:
    tokens: list[Token]
    finish: Finish | None  # After "stop", the last token is the one that ended the text.
    prompt: list[Token]  # In the first step, if `prompt_logprobs` is set.
    cached_tokens: int = 0


async def generate(
    connection: "Connection", prompt: list[int], sampling: Sampling
) -> AsyncGenerator[Step, None]:
    """Closing the generator drops the remaining work."""
    if not sampling.max_tokens:
        read = await _read_prompt(connection, prompt, sampling) if sampling.prompt_logprobs else []
        yield Step([], "length", read)
        return
    connection.recent.add(prompt)
    top, generated = sampling.top_logprobs or 0, 0
    cached: int | None = None
    # The grammar allows for thinking itself, so vLLM need not wait for that to end.
    outputs = connection.generate(prompt, _params(sampling), reasoning_ended=True)
    try:
        async with aclosing(outputs):
            async for output in outputs:
                new, read = output.outputs[0], []
                if new.finish_reason not in (None, "stop", "length"):
                    raise _gave_up(sampling)
                if cached is None:
                    cached = output.num_cached_tokens or 0
                    if sampling.prompt_logprobs:
                        read = _tokens(prompt, output.prompt_logprobs, top)
                generated += len(new.token_ids)
                tokens = _tokens(new.token_ids, new.logprobs, top)
                yield Step(tokens, new.finish_reason, read, cached)
    finally:
        if cached is not None:
            current_trace().count("generate", len(prompt) - cached + generated - 1, cached)


async def _read_prompt(
    connection: "Connection", prompt: list[int], sampling: Sampling
) -> list[Token]:
    """vLLM must generate a token. Forcing the prompt's last lets a prompt fill the context."""
    if len(prompt) == 1:
        return [Token(prompt[0])]
    forced = replace(
        sampling, max_tokens=1, options={"temperature": 0, "logit_bias": {prompt[-1]: 1e9}}
    )
    steps = [step async for step in generate(connection, prompt[:-1], forced)]
    return [token for step in steps for token in (*step.prompt, *step.tokens)]


def _params(sampling: Sampling) -> Any:
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    grammar = sampling.grammar
    return SamplingParams(
        max_tokens=sampling.max_tokens,
        seed=None if sampling.seed is None else sampling.seed % 2**63,  # To vLLM, -1 is no seed.
        logprobs=sampling.top_logprobs,
        prompt_logprobs=sampling.top_logprobs if sampling.prompt_logprobs else None,
        structured_outputs=StructuredOutputsParams(structural_tag=grammar) if grammar else None,
        output_kind=RequestOutputKind.DELTA,
        detokenize=False,
        **sampling.options,
    )


def _tokens(ids: list[int], positions: list[Any] | None, top: int) -> list[Token]:
    from scorer.engine.vllm_engine import require_finite

    tokens = []
    for token, position in zip(ids, positions or [None] * len(ids), strict=True):
        if position is None:
            tokens.append(Token(token))
            continue
        # What a grammar forbids is at minus infinity, which JSON cannot hold.
        allowed = [
            (other, require_finite(entry.logprob))
            for other, entry in position.items()
            if entry.logprob != -math.inf
        ]
        allowed.sort(key=lambda pair: (-pair[1], pair[0]))
        tokens.append(Token(token, require_finite(position[token].logprob), allowed[:top]))
    return tokens


def _gave_up(sampling: Sampling) -> ScorerError:
    if sampling.grammar:
        return InvalidRequest(
            "The reply reached a point where the schema in `response_format` or `tools` allows no "
            "token. Check that some value satisfies it.",
            code="invalid_schema",
        )
    return ScorerError("The engine gave up on this generation.", code="generation_failed")
