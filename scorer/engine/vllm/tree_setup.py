"""Decides at start-up whether the tree pass may serve this model, and opens it."""

import logging
from typing import Any

import msgspec

from scorer.engine.interface import Query
from scorer.engine.tree.messages import Pass, RowResult
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.trie import Trie
from scorer.engine.vllm.connection import Connection
from scorer.engine.vllm.portable import PortablePath
from scorer.settings import Settings

log = logging.getLogger(__name__)

# Each has a test against transformers. Their attention is plain: no ALiBi, soft cap or sinks.
TESTED_ARCHITECTURES = ("LlamaForCausalLM", "GPT2LMHeadModel", "Qwen3ForCausalLM")
_PROBE_TOLERANCE = {"torch.float32": 1e-3, "torch.float16": 0.05, "torch.bfloat16": 0.4}
_RESULTS = msgspec.msgpack.Decoder(list[RowResult])


class TreePassRefused(Exception):
    """Says why the portable path must serve alone."""


async def open_tree_pass(
    connection: Connection, portable: PortablePath, settings: Settings, pass_tokens: int
) -> TreeScheduler:
    config = connection.llm.vllm_config
    if obstacle := _obstacle(config, settings):
        raise TreePassRefused(obstacle)

    async def run_pass(batch: Pass) -> list[RowResult]:
        return _RESULTS.decode(
            await connection.call_worker("run_tree_pass", msgspec.msgpack.encode(batch))
        )

    wanted = settings.tree_cache_tokens or max(
        2 * config.model_config.max_model_len, 16 * pass_tokens
    )
    try:
        capacity = await connection.call_worker("open_tree_pass", wanted)
        if capacity < 2 * pass_tokens:
            raise TreePassRefused(f"its cache would hold {capacity} tokens, under two passes")
        tree = TreeScheduler(run_pass, capacity, pass_tokens)
        await _probe(tree, portable, config.model_config)
    except Exception as error:
        await connection.call_worker("close_tree_pass")
        if isinstance(error, TreePassRefused):
            raise
        raise TreePassRefused(f"its probe failed: {error}") from error
    return tree


def _obstacle(config: Any, settings: Settings) -> str | None:
    model = config.model_config
    obstacles = {
        "--no-tree-pass is set": settings.no_tree_pass,
        f"it does not cover {model.architecture}": model.architecture not in TESTED_ARCHITECTURES,
        "the model is spread over several workers": config.parallel_config.world_size_across_dp > 1,
        "the model has sliding-window layers": model.get_sliding_window(),
        "the weights are quantised": model.quantization,
        "the KV cache is quantised": config.cache_config.cache_dtype != "auto",
        "LoRA is on": config.lora_config,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


async def _probe(tree: TreeScheduler, portable: PortablePath, model: Any) -> None:
    """Compare the two paths on a branching trie, cold and then from the store."""
    ids = [(37 * index + 11) % min(model.get_vocab_size(), 1000) for index in range(16)]
    a, b, c, d = ids[-4:]
    query = Query(
        ids[: min(12, model.max_model_len - 3)], Trie([(a, b, c), (a, c, d), (b, a), (d,)])
    )
    expected = await portable.read(query)
    for _ in range(2):
        reading = await tree.read(query)
        for node, logprobs in reading.logprobs.items():
            for token, logprob in logprobs.items():
                gap = abs(logprob - expected.logprobs[node][token])
                if not gap <= _PROBE_TOLERANCE[str(model.dtype)]:
                    raise TreePassRefused(f"it differs from vLLM's own result by {gap:.2g}")
