"""Reads a few typical queries by both paths, for `scorer check`."""

import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version

import torch
import vllm
from vllm.platforms import current_platform

from scorer.engine.diagnostics import BothPaths, Diagnostics, PathCost
from scorer.engine.interface import Query, QueryResult
from scorer.engine.tree.self_test import beyond_rounding, gaps
from scorer.engine.trie import Trie
from scorer.engine.vllm.engine import VllmEngine

_PREAMBLE = (
    "You sort messages that customers send to a bank. Read the message, decide what the customer "
    "wants, and answer with the name of that request alone. "
)
_MESSAGES = (
    "Message: I ordered a new card two weeks ago and it still has not come.\nRequest:",
    "Customer: Why was I charged twice for one payment at the station?\nRequest:",
    "Note: The app will not let me send money to my sister abroad.\nRequest:",
)
_LABELS = [
    f" {thing} {trouble}"
    for thing, trouble in itertools.product(
        ("card", "transfer", "direct debit", "cash withdrawal"),
        ("not received", "was declined", "charged twice"),
    )
]
# The name, the times that the preamble is repeated, and the candidates.
_WORKLOADS = (("2 one-token labels", 6, [" A", " B"]), (f"{len(_LABELS)} labels", 1, _LABELS))


async def compare_paths(engine: VllmEngine) -> Diagnostics:
    device = current_platform.device_type
    versions = {
        "scorer": version("scorer"),
        "vLLM": vllm.__version__,
        "torch": str(torch.__version__),
        "device": device if device == "cpu" else current_platform.get_device_name(),
    }
    trials = [await _trial(engine, *workload) for workload in _WORKLOADS]
    return Diagnostics(
        versions,
        engine.info.name,
        engine.info.precision,
        engine.path_taken,
        engine.self_test_failed,
        engine.rejected_kernels,
        trials,
    )


async def _trial(engine: VllmEngine, name: str, repeats: int, candidates: list[str]) -> BothPaths:
    """Three prompts share a preamble. The last is timed, by when it is in every cache."""
    tokenizer = engine.tokenizer
    preamble = tokenizer.with_bos(tokenizer.encode(_PREAMBLE * repeats))
    preamble = preamble[: engine.info.max_tokens // 2]
    trie = Trie(tuple(tokenizer.encode(candidate)) for candidate in candidates)
    shape = Query([], trie, cache_salt=secrets.token_hex(8))
    queries = [replace(shape, context=preamble + tokenizer.encode(text)) for text in _MESSAGES]
    floor = len(queries[-1].context) - len(preamble) + len(trie) - 1

    portable, portable_cost = await _read_all(engine.portable.read, queries)
    if engine.tree is None:
        return BothPaths(name, floor, portable_cost)
    tree, tree_cost = await _read_all(engine.tree.read, queries)
    pairs = list(zip(tree, portable, strict=True))
    agree = not any(beyond_rounding(*pair, engine.connection.dtype) for pair in pairs)
    return BothPaths(
        name, floor, portable_cost, tree_cost, max(max(gaps(*p)) for p in pairs), agree
    )


async def _read_all(
    read: Callable[[Query], Awaitable[QueryResult]], queries: list[Query]
) -> tuple[list[QueryResult], PathCost]:
    results = [await read(query) for query in queries[:-1]]
    started = time.perf_counter()
    results.append(await read(queries[-1]))
    milliseconds = round(1000 * (time.perf_counter() - started), 1)
    return results, PathCost(results[-1].computed_tokens, milliseconds)
