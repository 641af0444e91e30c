"""Packing, the store and fairness, on a scripted worker that reports what each row could see."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.engine.interface import Query
from scorer.engine.tree.messages import RowResult
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.trie import Trie


class ScriptedWorker:
    """A row's "logprob" for a token is the history that the row attended to, and that token."""

    def __init__(self):
        self.slots = {}
        self.passes = []
        self.failure = None

    async def __call__(self, batch):
        self.passes.append(batch)
        await asyncio.sleep(0)
        if failure := self.failure:
            self.failure = None
            raise failure
        written = [slot for span in batch.spans for slot in span.local[-span.rows :]]
        assert len(set(written)) == len(written)
        self.slots.update(
            zip(written, zip(batch.positions, batch.tokens, strict=True), strict=True)
        )
        histories = []
        for span in batch.spans:
            for row in range(len(span.local) - span.rows, len(span.local)):
                near = [slot for j, slot in enumerate(span.local) if j <= row < span.ends[j]]
                positions, tokens = zip(
                    *(self.slots[slot] for slot in span.prefix + near), strict=True
                )
                assert positions == tuple(range(len(tokens)))
                histories.append(tokens)
        return [
            RowResult([(*histories[r.row], token) for token in r.ids], (0, 0.0), [])
            for r in batch.reads
        ]


def query(context, candidates=((1,),)):
    return Query(list(context), Trie(candidates))


def check(asked, reading):
    for node in range(len(asked.trie)):
        history = (*asked.context, *(asked.trie.tokens[n] for n in asked.trie.lineage(node)))
        assert reading.logprobs[node] == {token: (*history, token) for token in asked.wanted(node)}
    assert (
        reading.computed_tokens == len(asked.context) - reading.cached_tokens + len(asked.trie) - 1
    )


tokens = st.integers(0, 1)
queries = st.builds(
    query,
    st.lists(tokens, min_size=1, max_size=18),
    st.lists(st.lists(tokens, min_size=1, max_size=6).map(tuple), min_size=1, max_size=10),
)


@given(st.lists(st.tuples(queries, st.integers(0, 9), st.booleans()), min_size=1, max_size=12))
def test_every_row_sees_exactly_its_own_history(arrivals):
    """A small store and small passes force splitting, sharing, waiting and eviction."""
    worker = ScriptedWorker()

    async def main():
        scheduler = TreeScheduler(worker, capacity=44, pass_tokens=8)
        tasks = []
        for asked, pause, leaves in arrivals:
            task = asyncio.create_task(scheduler.read(asked))
            for _ in range(pause):
                await asyncio.sleep(0)
            if leaves:
                task.cancel()
            else:
                tasks.append((asked, task))
        for asked, task in tasks:
            check(asked, await asyncio.wait_for(task, 10))
        for _ in range(9):
            await asyncio.sleep(0)
        assert len({scheduler.store.take() for _ in range(44)}) == 44  # No slot has leaked.

    asyncio.run(main())
    assert all(len(batch.tokens) <= 8 for batch in worker.passes)


def run(scenario):
    worker = ScriptedWorker()

    async def main():
        await asyncio.wait_for(scenario(TreeScheduler(worker, 4000, 64), worker), 10)

    asyncio.run(main())


async def until_passes(worker, count):
    while len(worker.passes) < count:
        await asyncio.sleep(0)


HUGE = query([7], [(n, n, n) for n in range(4096)])


def test_waiting_queries_share_one_pass_and_their_prefix():
    async def scenario(scheduler, worker):
        await asyncio.gather(*(scheduler.read(query([*range(30), 100 + n])) for n in range(8)))
        assert [len(batch.tokens) for batch in worker.passes] == [38]

    run(scenario)


def test_a_small_query_goes_into_the_very_next_pass():
    async def scenario(scheduler, worker):
        huge = asyncio.create_task(scheduler.read(HUGE))
        await until_passes(worker, 3)
        await scheduler.read(query([1, 2, 3]))
        assert worker.passes[3].tokens[:3] == [1, 2, 3] and not huge.done()

    run(scenario)


def test_small_queries_cannot_starve_a_large_one():
    async def scenario(scheduler, worker):
        large = asyncio.create_task(scheduler.read(query(range(160))))

        async def keep_asking():
            while not large.done():
                await scheduler.read(query([9], [(n, n) for n in range(15)]))

        await asyncio.gather(*(keep_asking() for _ in range(8)))
        assert len(worker.passes) <= 14

    run(scenario)


def test_a_cancelled_query_gets_no_further_pass():
    async def scenario(scheduler, worker):
        huge = asyncio.create_task(scheduler.read(HUGE))
        await until_passes(worker, 2)
        huge.cancel()
        await asyncio.sleep(0.05)
        assert len(worker.passes) == 2

    run(scenario)


def test_a_failed_pass_leaves_nothing_stale():
    async def scenario(scheduler, worker):
        worker.failure = MemoryError()
        with pytest.raises(MemoryError):
            await scheduler.read(query(range(20)))
        check(query(range(20)), await scheduler.read(query(range(20))))

    run(scenario)
