"""Checks at start-up that a score read does not spoil the top logprobs of a chat beside it."""

import math
from contextlib import aclosing

from vllm import SamplingParams

from scorer.engine.vllm.connection import Connection
from scorer.errors import ScorerError

_TOP = 5


async def check_sampler(connection: Connection) -> None:
    """`worker/patches/sampler.py` mends that by names which a later vLLM may change."""
    greedy = {"temperature": 0, "detokenize": False, "ignore_eos": True}
    # This one runs on, so that the other is sure to share a step with it.
    steps = min(512, connection.llm.vllm_config.model_config.max_model_len - 2)
    by_ids = SamplingParams(max_tokens=steps, logprob_token_ids=[1], **greedy)
    by_rank = SamplingParams(max_tokens=1, logprobs=_TOP, **greedy)
    async with aclosing(connection.generate([0], by_ids, "")) as neighbour:
        await anext(neighbour)
        (output,) = [output async for output in connection.generate([1], by_rank, "")]
    top = [entry.logprob for entry in output.outputs[0].logprobs[0].values()]
    if sum(value != -math.inf for value in top) < _TOP:
        raise ScorerError(
            "This vLLM gives wrong top logprobs while a score is read beside them, and scorer's "
            "correction for that did not take hold. Install the version that scorer asks for."
        )
