"""Times on a card, from queries to logprobs, for models of the real shapes in bfloat16."""

import asyncio
import gc
import time
from statistics import median

import torch

from scorer.engine.forward.forward import Forward
from scorer.engine.forward.kernels.pointwise import ROTATION
from scorer.engine.forward.runner import TreeRunner
from scorer.engine.tree.messages import Opening
from tests.bench.shared_prefix import SharedPrefix
from tests.gpu.models import REAL, TransformersModel, random_model
from tests.gpu.whole import in_use, read_together, scheduler
from tests.gpu.workloads import LARGE_PASS, TWENTY, TWO_LABELS, WORKLOADS

PASS_TOKENS = 2048
LEAST_LEAD = {TWO_LABELS: 3, TWENTY: 5}  # Over the plain pass, for the default model.
LEAST_SHARE = 0.6
WARM_UP = 3


async def milliseconds(answer, workload):
    """The median of 30 rounds, or of as many as fit into a second, but of three at least."""
    times = []
    while len(times) < WARM_UP + 3 or (len(times) < WARM_UP + 30 and sum(times[WARM_UP:]) < 1000):
        queries = workload.queries(len(times))
        began = time.perf_counter()
        await answer(queries)
        times.append(1000 * (time.perf_counter() - began))
    return median(times[WARM_UP:])


def by_the_tree(runner):
    async def time_all():
        tree = scheduler(runner, PASS_TOKENS)
        return [await milliseconds(lambda q: read_together(tree, q), each) for each in WORKLOADS]

    return asyncio.run(time_all())


def by_transformers(model):
    peer = SharedPrefix(model)
    for workload in WORKLOADS:
        peer.preamble, candidates = workload.preamble, workload.candidates()

        async def answer(queries, candidates=candidates):
            peer.score([query.context for query in queries], candidates)

        try:
            yield asyncio.run(milliseconds(answer, workload))
        except torch.OutOfMemoryError:
            yield float("nan")


def product_rate(size=8192, times=100):
    """TFLOP/s, kept up for long enough that the card's clock settles."""
    first, second = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    for _ in range(2):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(times):
            first @ second
        torch.cuda.synchronize()
    return 2 * size**3 * times / (time.perf_counter() - began) / 1e12


def check(quick):
    for name in REAL:
        theirs = random_model(name, "cuda", torch.bfloat16)
        peer, model = list(by_transformers(theirs)), TransformersModel(theirs)
        linears = (e for e in theirs.model.modules() if isinstance(e, torch.nn.Linear))
        weights = sum(each.weight.numel() for each in linears)
        del theirs

        runner = TreeRunner(model, Opening(16 * PASS_TOKENS, PASS_TOKENS, tuned=False))
        # vLLM has a kernel for the rotation, so its plain pass does not take it step by step.
        runner.forward = Forward(model, {}, [f for f in model.fusions() if f.kernel == ROTATION])
        plain = by_the_tree(runner)
        began = time.perf_counter()
        runner = TreeRunner(model, Opening(16 * PASS_TOKENS, PASS_TOKENS))
        said, all_used = in_use(runner)
        yield f"{name} opened in {time.perf_counter() - began:.0f} s, with {said}", all_used
        tuned = dict(zip(WORKLOADS, by_the_tree(runner), strict=True))

        for (workload, ours), eager, other in zip(tuned.items(), plain, peer, strict=True):
            least = LEAST_LEAD.get(workload, 1) if "3.5" in name else 1
            line = (
                f"{name}, {workload.name}: {ours:.1f} ms; plain {eager:.1f} ({eager / ours:.1f}x, "
            )
            line += f"at least {least}x); transformers {other:.1f} ({other / ours:.1f}x)"
            yield line, eager / ours >= least
        rate, best = 2 * weights * LARGE_PASS.new / tuned[LARGE_PASS] / 1e9, product_rate()
        line = f"{name}, {LARGE_PASS.name}: its weights' products at {rate:.0f} TFLOP/s, "
        line += f"{rate / best:.0%} of the card's {best:.0f} (at least {LEAST_SHARE:.0%})"
        yield line, rate / best >= LEAST_SHARE
        del runner, model
        gc.collect()
