"""Generation through vLLM's scheduler."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from scorer.engine.interface import Query, QueryResult, Sampling, Step, Token
from scorer.engine.trie import Trie
from scorer.engine.vllm.connection import Connection
from scorer.errors import InvalidRequest, ScorerError
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace


async def generate(
    connection: Connection, prompt: list[int], sampling: Sampling
) -> AsyncGenerator[Step, None]:
    if not sampling.max_tokens:
        read = await _read_prompt(connection, prompt, sampling) if sampling.prompt_logprobs else []
        yield Step([], "length", read)
        return
    connection.recent.add(prompt, sampling.cache_salt)
    top, generated = sampling.top_logprobs or 0, 0
    cached: int | None = None
    # The grammar allows for thinking itself, so vLLM need not wait for that to end.
    outputs = connection.generate(
        prompt,
        _params(sampling),
        sampling.cache_salt,
        reasoning_ended=True,
        priority=int(sampling.low_priority),
    )
    try:
        async with aclosing(outputs):
            async for output in outputs:
                new, read = output.outputs[0], []
                if new.finish_reason not in (None, "stop", "length"):
                    raise _gave_up(sampling)
                if cached is None:
                    cached = output.num_cached_tokens or 0
                    if sampling.prompt_logprobs:
                        work = partial(_tokens, prompt, output.prompt_logprobs, top)
                        read = await run_in_thread(work, tokens=len(prompt) * (1 + top))
                generated += len(new.token_ids)
                tokens = _tokens(new.token_ids, new.logprobs, top)
                yield Step(tokens, new.finish_reason, read, cached)
    finally:
        if cached is not None:
            current_trace().count("generate", len(prompt) - cached + generated - 1, cached)


async def _read_prompt(
    connection: Connection, prompt: list[int], sampling: Sampling
) -> list[Token]:
    """vLLM must generate a token. Forcing the prompt's last lets a prompt fill the context."""
    if len(prompt) == 1:
        return [Token(prompt[0])]
    forced = Sampling(
        max_tokens=1,
        temperature=0,
        logit_bias={prompt[-1]: 1e9},
        top_logprobs=sampling.top_logprobs,
        prompt_logprobs=True,
        cache_salt=sampling.cache_salt,
    )
    steps = [step async for step in generate(connection, prompt[:-1], forced)]
    return [token for step in steps for token in (*step.prompt, *step.tokens)]


def _params(sampling: Sampling) -> Any:
    grammar = sampling.grammar and _salted(sampling.grammar, sampling.cache_salt)
    return SamplingParams(
        max_tokens=sampling.max_tokens,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=min(sampling.top_k, 2**31 - 1),
        min_p=sampling.min_p,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
        repetition_penalty=sampling.repetition_penalty,
        logit_bias=dict(sampling.logit_bias) or None,
        stop_token_ids=list(sampling.stop_token_ids),
        allowed_token_ids=list(sampling.allowed_token_ids) or None,
        ignore_eos=sampling.ignore_eos,
        seed=None if sampling.seed is None else sampling.seed % 2**63,  # To vLLM, -1 is no seed.
        logprobs=sampling.top_logprobs,
        prompt_logprobs=sampling.top_logprobs if sampling.prompt_logprobs else None,
        structured_outputs=StructuredOutputsParams(structural_tag=grammar) if grammar else None,
        output_kind=RequestOutputKind.DELTA,
        detokenize=False,
        flat_logprobs=sampling.prompt_logprobs,  # Else vLLM makes an object of each, on the loop.
    )


def _salted(grammar: str, salt: str) -> str:
    """vLLM caches a grammar by its text, so the salt is spelled in white space after it."""
    bits = "".join(f"{byte:08b}" for byte in salt.encode())
    return grammar + bits.translate(str.maketrans("01", " \t"))


def _tokens(ids: list[int], positions: list[Any] | None, top: int) -> list[Token]:
    tokens = []
    for token, position in zip(ids, positions or [None] * len(ids), strict=True):
        if not position:
            tokens.append(Token(token))
            continue
        # What a grammar forbids is at minus infinity, which JSON cannot hold.
        allowed = [
            (other, entry.logprob)
            for other, entry in position.items()
            if entry.logprob != -math.inf
        ]
        allowed.sort(key=lambda pair: (-pair[1], pair[0]))
        tokens.append(Token(token, position[token].logprob, allowed[:top]))
    return tokens


def _gave_up(sampling: Sampling) -> ScorerError:
    if sampling.grammar:
        return InvalidRequest(
            "The reply reached a point where the schema in `response_format` or `tools` allows no "
            "token. Check that some value satisfies it.",
            code="invalid_schema",
        )
    return ScorerError("The engine gave up on this generation.", code="generation_failed")


def echo_query(prompt: list[int], sampling: Sampling) -> Query | None:
    """An echo as a query, since vLLM skips its cache for prompt logprobs and the tree pass does
    not. None unless the prompt is followed by nothing, or by the likeliest token alone."""
    is_greedy = not sampling.temperature and not (
        sampling.logit_bias
        or sampling.allowed_token_ids
        or sampling.grammar
        or sampling.repetition_penalty != 1  # The other penalties count only generated tokens.
    )
    if not sampling.prompt_logprobs or sampling.max_tokens > (1 if is_greedy else 0):
        return None
    top = sampling.top_logprobs or 0
    # Echoes come from evaluations, which are batches in all but name.
    return Query(prompt, Trie([]), top, cache_salt=sampling.cache_salt, low_priority=True, echo=top)


def echo_step(result: QueryResult, sampling: Sampling, ends: set[int]) -> Step:
    """`ends` are the tokens with which the model ends a text."""
    if not sampling.max_tokens:
        return Step([], "length", result.echoed, result.cached_tokens)
    token = Token(*result.best[0], result.top)
    stops = token.id in sampling.stop_token_ids or (token.id in ends and not sampling.ignore_eos)
    return Step([token], "stop" if stops else "length", result.echoed, result.cached_tokens)


def end_tokens(model_config: Any, tokenizer: Any) -> set[int]:
    """Those at which vLLM stops."""
    listed = model_config.try_get_generation_config().get("eos_token_id")
    return {tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}
