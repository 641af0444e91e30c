"""Single requests go ahead of a batch on both paths, and the batch still finishes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from scorer.engine import priority
from scorer.engine.priority import PriorityGate, PriorityPolicy
from scorer.engine.tree.messages import Stores
from scorer.engine.tree.scheduler import TreeScheduler
from tests.engine.test_tree_scheduler import ScriptedWorker, check, query, until_passes
from tests.support.texts import words

PASS, HELPING = 64, 8


def run(scenario, states=0):
    worker, policy = ScriptedWorker(), PriorityPolicy(PASS)

    async def main():
        scheduler = TreeScheduler(worker, Stores(4000, states), PASS, policy)

        async def read(asked):
            with policy.present(asked.low_priority):
                check(asked, await scheduler.read(asked))

        await asyncio.wait_for(scenario(read, worker), 10)

    asyncio.run(main())


def batch(read, items=20, length=100):
    asked = (query([1000 + n] * length, low_priority=True) for n in range(items))
    return asyncio.gather(*map(read, asked))


def sizes(passes):
    return [len(each.tokens) for each in passes]


@pytest.mark.parametrize("states", [0, 4])
def test_a_single_query_has_the_next_pass_to_itself_and_then_passes_are_small(states):
    async def scenario(read, worker):
        job = batch(read, items=60)  # More than the store holds, so that some wait for slots.
        await until_passes(worker, 1)
        await read(query([1, 2, 3]))
        await job
        assert sizes(worker.passes[:2]) == [PASS, 3]
        assert max(sizes(worker.passes[2:])) == HELPING

    run(scenario, states)


def test_a_single_query_behind_a_long_preamble_does_not_queue_behind_a_batch():
    async def scenario(read, worker):
        await read(query([7] * 150))
        job = batch(read, items=100)
        await until_passes(worker, 4)
        await read(query([7] * 150 + [8]))
        assert sum(sizes(worker.passes[3:])) <= 300  # Two items leave it their slots.
        await job

    run(scenario)


def test_a_batch_has_full_passes_again_once_no_one_has_come_for_a_while():
    async def scenario(read, worker):
        await asyncio.gather(read(query([1] * 20, low_priority=True)), read(query([2])))
        worker.passes.clear()
        with patch.object(priority, "_MEMORY_SECONDS", 0):
            await batch(read, items=8, length=16)
        assert sizes(worker.passes) == [PASS, PASS]

    run(scenario)


@pytest.mark.parametrize("length", [10, 150])
def test_single_queries_cannot_starve_a_batch(length):
    async def scenario(read, worker):
        job, sent = batch(read, items=2), iter(range(2000, 10**6))

        async def keep_asking():
            while not job.done():
                await read(query([next(sent)] * length))

        await asyncio.gather(job, *(keep_asking() for _ in range(8)))

    run(scenario, states=4)


def test_on_vllms_scheduler_a_batch_is_held_back_but_has_its_helping():
    async def main():
        policy, entered = PriorityPolicy(PASS), []
        turnstile = PriorityGate(policy)

        async def item(number):
            with policy.present(True):
                async with turnstile.turn(True, HELPING // 2):
                    entered.append(number)
                    await asyncio.sleep(0)

        async def settled():
            await asyncio.sleep(0.01)
            return entered

        with policy.present(False):
            async with turnstile.turn(False, 1):
                items = asyncio.gather(*map(item, range(5)))
                assert await settled() == []
                async with turnstile.turn(False, PASS):
                    assert await settled() == [0, 1]
            # The single query is still present, as it is while it waits for what a batch holds.
            await asyncio.wait_for(items, 10)

    asyncio.run(main())


@pytest.mark.sweep
def test_a_batch_that_gives_way_has_the_same_values(smol, reference):
    prompts, endings = [words(150, f"giving way {n}") for n in range(6)], [" river stone", " A"]
    body = {"items": [{"prompt": prompt} for prompt in prompts], "candidates": endings}
    with ThreadPoolExecutor(1) as pool:
        singles = []
        while len(singles) <= 4:  # On a quick machine, one batch may be over sooner.
            job = pool.submit(smol.post, "/v1/score/batch", **body, cache_salt=str(len(singles)))
            while not job.done():
                singles.append(smol.score(prompt="The capital of France is", candidates=[" Paris"]))
    for prompt, reply in zip(prompts, job.result()["data"], strict=True):
        reference.check(reply, prompt, endings)
    reference.check(singles[2], "The capital of France is", [" Paris"])
