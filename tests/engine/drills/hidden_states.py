"""Compares an engine's hidden states with transformers'."""

import asyncio
import json
import sys

import numpy as np

from scorer.engine.factory import start_engine
from scorer.engine.interface import HiddenStateRequest, Query
from scorer.engine.trie import Trie
from scorer.settings import Settings
from tests.support.reference import Reference
from tests.support.texts import words


async def gaps(model):
    flags = ("--kv-cache-memory-bytes=200000000",)
    settings = Settings(model, pass_tokens=32, max_model_len=512, vllm_args=flags)
    engine = await start_engine(settings)
    try:
        shape, ids = engine.info.hidden, engine.tokenizer.encode(words(90, "taps"))
        weights = np.random.default_rng(0).normal(0, shape.width**-0.5, (3, shape.width))
        weights, middle = np.float32(weights), shape.layers // 2
        shallow = [
            HiddenStateRequest(middle, 20, 90),
            HiddenStateRequest(middle, 25, 80, weights.tobytes(), mean=True),
        ]
        last = HiddenStateRequest(shape.layers, 89, 90, weights.tobytes())
        readings = [
            await engine.read(query)
            for query in (
                Query(ids, Trie([]), state_requests=shallow),
                Query(ids, Trie([]), state_requests=shallow),
                Query(ids, Trie([(5, 6)]), state_requests=[*shallow, last]),
            )
        ]
    finally:
        await engine.close()

    import torch

    reference = Reference(model)
    states = reference.model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    half, final = (torch.rms_norm(states[n][0], [shape.width]).numpy() for n in (middle, -1))
    expected = [half[20:], half[25:80].mean(0, keepdims=True) @ weights.T, final[89:] @ weights.T]
    pairs = [pair for each in readings for pair in zip(each.hidden_states, expected, strict=False)]
    assert [len(each.hidden_states) for each in readings] == [2, 2, 3]
    logprob = readings[2].logprobs[1][6] - reference.token_logprobs(ids, [5, 6])[1]
    return {
        "states": max(float(np.sqrt(np.mean((ours - theirs) ** 2))) for ours, theirs in pairs),
        "logprob": abs(logprob),
        "cached": [reading.cached_tokens for reading in readings],
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(gaps(sys.argv[1]))))
