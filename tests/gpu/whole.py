"""Whole models through the scheduler and the runner, against transformers' own forward."""

import asyncio
import copy
import random
from unittest.mock import patch

import msgspec
import torch

from scorer.engine.forward.kernels import attention, gated_delta, pointwise
from scorer.engine.forward.mask_check import MaskCheck
from scorer.engine.forward.runner import TreeRunner
from scorer.engine.interface import HiddenStateRequest, Query
from scorer.engine.tree.messages import GRAPHS, Opening, Pass, PassResult
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.tree.self_test import check_masks
from scorer.engine.trie import Trie
from tests.gpu.models import REAL, TransformersModel, random_model
from tests.gpu.values import DEVICE

ON_CARD = DEVICE.type == "cuda"


def scheduler(runner, pass_tokens):
    """Passes are encoded and decoded, as on their way to the worker's process."""

    async def run_pass(batch):
        result = runner.run(msgspec.msgpack.decode(msgspec.msgpack.encode(batch), type=Pass))
        return msgspec.msgpack.decode(msgspec.msgpack.encode(result), type=PassResult)

    return TreeScheduler(run_pass, runner.stores, pass_tokens)


async def read_together(tree, queries):
    return await asyncio.gather(*map(tree.read, queries))


def traffic(rounds, longest):
    draw, words = random.Random(0), range(100, 2000)
    preamble = draw.choices(words, k=longest)
    for _ in range(rounds):
        yield [
            Query(
                preamble[: draw.choice((0, longest // 2, longest))] + draw.choices(words, k=length),
                Trie(tuple(draw.choices(words[:4], k=3)) for _ in range(draw.choice((1, 9)))),
                extra_ids=words[:16],
            )
            for length in draw.choices(range(1, longest), k=draw.randint(1, 4))
        ]


def logprobs_by(read, rounds):
    return torch.tensor([value for queries in rounds for value in read(queries)])


def by_the_tree(runner, pass_tokens):
    tree = scheduler(runner, pass_tokens)

    def read(queries):
        for query, reading in zip(queries, asyncio.run(read_together(tree, queries)), strict=True):
            for node in range(len(query.trie)):
                yield from (reading.logprobs[node][token] for token in query.wanted(node))

    return read


def by_transformers(model):
    def read(queries):
        for query in queries:
            for node in range(len(query.trie)):
                text = query.context + [query.trie.tokens[n] for n in query.trie.lineage(node)]
                logits = model(torch.tensor([text], device=DEVICE), logits_to_keep=1).logits
                yield from logits[0, 0].float().log_softmax(-1)[query.wanted(node)].tolist()

    return read


def in_use(runner):
    """In words, and whether that is all of them."""
    opened = runner.opened
    said = ", ".join(opened.kernels + [f"NOT {k} ({why})" for k, why in opened.rejected.items()])
    return said, not opened.rejected and (GRAPHS in opened.kernels) == ON_CARD


def check_tiny(name):
    model, rounds = random_model(name, DEVICE, torch.float32, tiny=True), list(traffic(3, 24))
    runner = TreeRunner(TransformersModel(model), Opening(1024, 48))
    said, all_used = in_use(runner)
    found = logprobs_by(by_the_tree(runner, 48), rounds)
    error = (found - logprobs_by(by_transformers(model), rounds)).abs().max()
    yield f"tiny {name}, float32, by {said}: {error:.1e} (at most 1e-4)", all_used and error <= 1e-4

    context = list(range(100, 130))
    query = Query(
        context,
        Trie([]),
        state_requests=[HiddenStateRequest(1, 0, 30, torch.eye(48).numpy().tobytes())],
    )
    (reading,) = asyncio.run(read_together(scheduler(runner, 48), [query]))
    states = model(torch.tensor([context], device=DEVICE), output_hidden_states=True).hidden_states
    expected = torch.rms_norm(states[1][0], (48,), eps=1e-6).cpu()
    error = (torch.tensor(reading.hidden_states[0]) - expected).abs().max()
    yield f"tiny {name}, float32, hidden states: {error:.1e} (at most 1e-4)", error <= 1e-4


def check_real_width(name):
    """Eight layers, so that a float32 copy fits beside them."""
    model = random_model(name, DEVICE, torch.bfloat16, layers=8)
    rounds = list(traffic(12, 400))
    exact = logprobs_by(by_transformers(copy.deepcopy(model).float()), rounds)
    theirs = (logprobs_by(by_transformers(model), rounds) - exact).square().mean().sqrt()
    runner = TreeRunner(TransformersModel(model), Opening(8192, 512))

    async def see(batch):
        return MaskCheck(runner).through_attention(batch, None)

    asyncio.run(check_masks(see, runner.stores, 4096, None))
    own = torch.cuda.CUDAGraph.replay
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=own) as replay:
        ours = (logprobs_by(by_the_tree(runner, 512), rounds) - exact).square().mean().sqrt()
    said, all_used = in_use(runner)
    line = f"{name}, 8 layers, bfloat16, by {said} ({replay.call_count} replays): {len(exact):,} "
    line += f"logprobs drift {ours:.4f} from float32, and transformers' own {theirs:.4f}"
    yield line, all_used and replay.call_count > len(rounds) / 2 and ours <= theirs


def check_fallback():
    """One kernel gives wrong numbers, and another does not compile."""
    model = random_model("Qwen3.5-4B", DEVICE, torch.float32, tiny=True)
    rounds, own = list(traffic(2, 24)), gated_delta.plan.tables

    def forgetful(lineage, *rest):
        return own(msgspec.structs.replace(lineage, resumes={}), *rest)

    with (
        patch.object(gated_delta.plan, "tables", forgetful),
        patch.object(attention, "_STORED_AT_ONCE", 1000),  # No power of two.
    ):
        runner = TreeRunner(TransformersModel(model), Opening(1024, 48))
        found = logprobs_by(by_the_tree(runner, 48), rounds)
    error = (found - logprobs_by(by_transformers(model), rounds)).abs().max()
    fell_back = set(runner.opened.rejected) == {"attention", "gated delta"}
    kept = pointwise.NORMS in runner.opened.kernels
    line = f"with two broken kernels, by {in_use(runner)[0]}: {error:.1e} (at most 1e-4)"
    yield line, fell_back and kept and error <= 1e-4


def check(quick):
    for name in list(REAL)[: 1 if quick else None]:
        yield from check_tiny(name)
        if ON_CARD and not quick:
            yield from check_real_width(name)
    if not quick:
        yield from check_fallback()
