"""The portable path on vLLM's real scheduler and cache, at Qwen3.5-4B's geometry, with no model."""

import asyncio
import itertools
import os
import random
from types import SimpleNamespace

import pytest
import torch

from scorer.engine.interface import Query
from scorer.engine.trie import Trie
from tests.support import tiny_models
from tests.support.texts import WORDS, intent_labels

BLOCK_SIZE, GROUPS, PASS_TOKENS = 528, 4, 2048
PREAMBLE, NEW = 400, 45
pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    from vllm.engine.arg_utils import EngineArgs

    folder = tiny_models.tiny_hybrid(tmp_path_factory.mktemp("geometry"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", dict(os.environ))  # vLLM sets variables here.
        config = EngineArgs(
            str(folder),
            enable_prefix_caching=True,
            prefix_match_unit=1,
            max_num_batched_tokens=PASS_TOKENS,
            max_num_seqs=128,
            enforce_eager=True,
        ).create_engine_config()
    config.cache_config.block_size = config.cache_config.mamba_block_size = BLOCK_SIZE
    return config


class ModelFreeEngine:
    """Stands in for `Connection`. Every step of vLLM's scheduler "samples" the token 0."""

    def __init__(self, config, blocks):
        from vllm.v1 import kv_cache_interface as cache
        from vllm.v1.core import kv_cache_utils
        from vllm.v1.core.sched.scheduler import Scheduler
        from vllm.v1.structured_output import StructuredOutputManager

        from scorer.engine.recent_prompts import RecentPrompts

        def digest(value):  # Quicker than vLLM's, and here nobody looks for collisions.
            return hash(value).to_bytes(8, signed=True)

        attention = cache.FullAttentionSpec(
            block_size=BLOCK_SIZE, num_kv_heads=4, head_size=256, dtype=torch.bfloat16
        )
        state = cache.MambaSpec(
            block_size=BLOCK_SIZE,
            shapes=((3, 8192), (32, 128, 128)),
            dtypes=(torch.bfloat16, torch.float32),
            page_size_padded=attention.page_size_bytes,
            mamba_cache_mode=config.cache_config.mamba_cache_mode,
        )
        specs = [state] * (GROUPS - 1) + [attention]
        groups = [cache.KVCacheGroupSpec([str(n)], spec) for n, spec in enumerate(specs)]
        config.cache_config.num_gpu_blocks = blocks
        self.scheduler = Scheduler(
            config,
            cache.KVCacheConfig(num_blocks=blocks, kv_cache_tensors=[], kv_cache_groups=groups),
            StructuredOutputManager(config),
            block_size=BLOCK_SIZE,
            hash_block_size=1,
        )
        kv_cache_utils.init_none_hash(digest)
        self.hasher = kv_cache_utils.get_request_block_hasher(1, digest)
        self.recent, self.waiting, self.ids = RecentPrompts(), {}, itertools.count()
        self.computed = 0

    async def generate(self, prompt, params, cache_salt, priority):
        from vllm.v1.request import Request

        name = str(next(self.ids))
        done = self.waiting[name] = asyncio.Future()
        self.scheduler.add_request(Request(name, prompt, params, None, block_hasher=self.hasher))
        values = {token: SimpleNamespace(logprob=-1.0) for token in params.logprob_token_ids or [0]}
        yield SimpleNamespace(
            num_cached_tokens=await done, outputs=[SimpleNamespace(logprobs=[values])]
        )

    async def run(self):
        from vllm.v1.outputs import ModelRunnerOutput

        computed = {}
        while True:
            for _ in range(10):  # Lets everything that the last step freed reach the scheduler.
                await asyncio.sleep(0)
            step = self.scheduler.schedule()
            requests = [self.scheduler.requests[name] for name in step.num_scheduled_tokens]
            ends = [r.num_computed_tokens >= r.num_prompt_tokens for r in requests]
            self.computed += step.total_num_scheduled_tokens
            for request, is_last in zip(requests, ends, strict=True):
                name = request.request_id
                computed[name] = computed.get(name, 0) + step.num_scheduled_tokens[name]
                if is_last:
                    self.waiting.pop(name).set_result(
                        request.num_prompt_tokens - computed.pop(name)
                    )
            names = list(step.num_scheduled_tokens)
            output = ModelRunnerOutput(
                req_ids=names,
                req_id_to_index={name: index for index, name in enumerate(names)},
                sampled_token_ids=[[0] if is_last else [] for is_last in ends],
            )
            self.scheduler.update_from_output(step, output)


def times_the_floor(config, blocks, at_once, claimed_blocks=None):
    from scorer.engine.vllm.portable_hybrid import HybridPortablePath

    trie = Trie(tuple(1 + WORDS.index(w) for w in label.split()) for label in intent_labels())
    draw = random.Random(0)
    preamble = draw.choices(range(40_000), k=PREAMBLE)

    async def main():
        engine = ModelFreeEngine(config, blocks)
        path = HybridPortablePath(engine, PASS_TOKENS, claimed_blocks or blocks, BLOCK_SIZE, GROUPS)
        steps = asyncio.create_task(engine.run())
        queries = (
            Query(preamble + draw.choices(range(40_000), k=NEW), trie) for _ in range(at_once)
        )
        reads = asyncio.gather(*map(path.read, queries))
        await asyncio.wait((steps, reads), return_when=asyncio.FIRST_COMPLETED)
        steps.cancel() or steps.result()
        assert sum(reading.computed_tokens for reading in reads.result()) == engine.computed
        return engine.computed

    return asyncio.run(main()) / (PREAMBLE + at_once * (NEW + len(trie) - 1))


@pytest.mark.parametrize(("blocks", "at_once"), [(580, 64), (170, 16), (3500, 16)])
def test_a_crowd_stays_within_twice_the_floor(config, blocks, at_once):
    assert times_the_floor(config, blocks, at_once) <= 2


def test_it_is_the_admission_that_keeps_the_cost_down(config):
    assert times_the_floor(config, 580, 8) <= 2
    assert times_the_floor(config, 580, 8, claimed_blocks=10**6) > 10


def test_a_single_query_and_a_batch_do_not_wait_for_each_other(config):
    """The single one needs the batch's lane, and the prefix that the batch is saving."""
    from scorer.engine.vllm.portable_hybrid import HybridPortablePath

    async def main():
        engine = ModelFreeEngine(config, 170)
        path = HybridPortablePath(engine, PASS_TOKENS, 170, BLOCK_SIZE, GROUPS)
        steps = asyncio.create_task(engine.run())

        async def read(number, low_priority):
            context, trie = [*range(100), number, number], Trie([(1, 2), (3, 4)])
            with path.policy.present(low_priority):
                return await path.read(Query(context, trie, shared=100, low_priority=low_priority))

        reads = asyncio.gather(*(read(n, n < 64) for n in range(65)))
        assert all(len(each.logprobs) == 3 for each in await asyncio.wait_for(reads, 120))
        steps.cancel()

    asyncio.run(main())
