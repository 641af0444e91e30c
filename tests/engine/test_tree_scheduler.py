"""Packing, the store and fairness, on a scripted worker that reports what each row could see."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.msgpack import decode

from scorer.engine.interface import HiddenStateRequest, Query, Token
from scorer.engine.tree import echo, scheduler, store
from scorer.engine.tree.messages import PassResult, RowResult, Stores
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.trie import Trie

LAYERS = 3


@pytest.fixture(autouse=True, scope="module")
def histories_as_logprobs():
    with patch.object(echo, "_STORED", SimpleNamespace(decode=lambda b: Token(**decode(b)))):
        yield


class ScriptedWorker:
    """A row's "logprob" for a token is the history that the row attended to, and that token. Its
    hidden state is its position. A recurrent state is a history too, and must be the same one."""

    def __init__(self, ticks=1):
        self.ticks = ticks  # Turns of the event loop that a pass takes.
        self.slots, self.states, self.journal = {}, {}, {}
        self.passes = []
        self.failure = None

    async def __call__(self, batch):
        self.passes.append(batch)
        for _ in range(self.ticks):
            await asyncio.sleep(0)
        if failure := self.failure:
            self.failure = None
            raise failure
        histories = self.attend(batch)
        if batch.lineage:
            assert self.recur(batch) == histories
        reads = [
            RowResult([(*histories[r.row], token) for token in r.ids], (0, 0.0), [])
            for r in batch.reads
        ]
        assert all(wanted.layer <= (batch.depth or LAYERS) for wanted in batch.state_requests)
        hidden_states = (
            np.float32(batch.positions[wanted.start : wanted.stop])
            for wanted in batch.state_requests
        )
        pairs = zip(batch.state_requests, hidden_states, strict=True)
        return PassResult(
            reads, [(v.sum() if wanted.summed else v).tobytes() for wanted, v in pairs]
        )

    def attend(self, batch):
        written = [slot for span in batch.spans for slot in span.row_slots]
        depths = [batch.depth or LAYERS] * len(written)
        rows = list(zip(batch.positions, batch.tokens, depths, strict=True))
        self.slots.update(zip(written, rows, strict=True))
        assert [self.slots[slot] for slot in written] == rows  # Rows that share a slot agree.
        read = {each.row for each in batch.reads}
        histories = []
        for span in batch.spans:
            assert span.positions == [self.slots[slot][0] for slot in span.local]
            for row in span.own:
                near = [slot for j, slot in enumerate(span.local) if j <= row < span.ends[j]]
                positions, tokens, depths = zip(
                    *(self.slots[slot] for slot in [*span.prefix_slots, *near]), strict=True
                )
                assert positions == tuple(range(len(tokens)))
                assert len(histories) not in read or min(depths) == LAYERS
                histories.append(tokens)
        return histories

    def recur(self, batch):
        lineage, tokens, histories = batch.lineage, iter(batch.tokens), []
        for entry, parent in enumerate(lineage.parents):
            replayed = entry in lineage.replays
            token = self.journal[lineage.replays[entry]] if replayed else next(tokens)
            before = self.states[lineage.resumes[entry]] if entry in lineage.resumes else ()
            histories.append((*(before if parent < 0 else histories[parent]), token))
        self.states.update({place: histories[entry] for place, entry in lineage.saves.items()})
        self.journal.update({line: histories[e][-1] for line, e in lineage.records.items()})
        return [history for entry, history in enumerate(histories) if entry not in lineage.replays]


def query(context, candidates=((1,),), **options):
    return Query(list(context), Trie(candidates), **options)


def check(asked, reading):
    for node in asked.unsettled() if asked.depth is None else ():
        history = (*asked.context, *(asked.trie.tokens[n] for n in asked.trie.lineage(node)))
        assert reading.logprobs[node] == {token: (*history, token) for token in asked.wanted(node)}
    for wanted, values in zip(asked.state_requests, reading.hidden_states, strict=True):
        positions = list(range(wanted.start, wanted.stop))
        assert values[:, 0].tolist() == ([np.mean(positions)] if wanted.mean else positions)
    if asked.echo is not None:
        starts = [tuple(asked.context[: n + 1]) for n in range(1, len(asked.context))]
        assert [token.id for token in reading.echoed] == asked.context
        assert [token.logprob and tuple(token.logprob) for token in reading.echoed[1:]] == starts
    assert asked.settled or 0 <= reading.cached_tokens < len(asked.context)


tokens = st.integers(0, 1)


@st.composite
def queries(draw):
    context = draw(st.sampled_from([[], [0] * 17])) + draw(st.lists(tokens, min_size=1, max_size=9))
    starts = draw(st.lists(st.integers(0, len(context) - 1), max_size=draw(st.integers(0, 2))))
    state_requests = [
        HiddenStateRequest(1 + start % LAYERS, start, len(context), mean=start % 2 == 0)
        for start in starts
    ]
    candidate = st.lists(tokens, min_size=1, max_size=6).map(tuple)
    candidates = draw(st.lists(candidate, min_size=0 if state_requests else 1, max_size=10))
    asked = query(
        context,
        candidates,
        state_requests=state_requests,
        shared=draw(st.sampled_from([0, len(context) - 1])),
        low_priority=draw(st.booleans()),
    )
    inner = set(asked.trie.parents[1:])
    kinds = [{}, {"echo": 1}, {"settled": set()}, {"settled": inner}]
    return asked if state_requests else replace(asked, **draw(st.sampled_from(kinds)))


@pytest.fixture(scope="module")
def no_waiting_to_plan():
    with patch.object(scheduler, "_LOOK_AHEAD_SECONDS", 0):
        yield


@pytest.mark.sweep
@pytest.mark.parametrize("look_ahead", [False, True])
@pytest.mark.parametrize("stores", [Stores(56), Stores(56, 5, 0), Stores(56, 5, 20)], ids=repr)
@given(st.lists(st.tuples(queries(), st.integers(0, 9), st.booleans()), min_size=1, max_size=12))
def test_every_row_sees_exactly_its_own_history(no_waiting_to_plan, stores, look_ahead, arrivals):
    """Small stores, blocks and passes force splitting, sharing, waiting and eviction."""
    worker = ScriptedWorker(ticks=5 if look_ahead else 1)

    async def main():
        scheduler = TreeScheduler(worker, stores, pass_tokens=8, look_ahead=look_ahead)
        tasks = []
        for asked, pause, leaves in arrivals:
            assert scheduler.fits(asked)
            task = asyncio.create_task(scheduler.read(asked))
            for _ in range(pause):
                await asyncio.sleep(0)
            if leaves:
                task.cancel()
            else:
                tasks.append((asked, task))
        for asked, task in tasks:
            check(asked, await asyncio.wait_for(task, 10))
        for _ in range(40):
            await asyncio.sleep(0)
        assert len({scheduler.store.take() for _ in range(56)}) == 56  # No slot has leaked.

    with patch.object(store, "BLOCK", 4), patch.object(scheduler, "BLOCK", 4):
        asyncio.run(main())
    assert all(len(batch.tokens) <= 8 for batch in worker.passes)


def run(scenario, states=0, lines=0, look_ahead=False):
    worker = ScriptedWorker(ticks=5 if look_ahead else 1)

    async def main():
        tree = TreeScheduler(worker, Stores(4000, states, lines), 64, look_ahead=look_ahead)
        await asyncio.wait_for(scenario(tree, worker), 10)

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


@pytest.mark.parametrize("states", [0, 8])
def test_a_stored_preamble_takes_room_once_however_many_wait_behind_it(states):
    async def scenario(scheduler, worker):
        asked = [query([*range(1500), 2000 + n, 7], shared=1500) for n in range(33)]
        await scheduler.read(asked.pop())
        worker.passes.clear()
        readings = await asyncio.gather(*map(scheduler.read, asked))
        assert [len(batch.tokens) for batch in worker.passes] == [64]
        for pair in zip(asked, readings, strict=True):
            check(*pair)

    run(scenario, states)


def test_the_next_pass_is_planned_while_one_runs(no_waiting_to_plan):
    async def scenario(scheduler, worker):
        asked = query(range(200))
        reading = asyncio.create_task(scheduler.read(asked))
        while not worker.slots:  # Until the first pass has run.
            planned = scheduler.stored_length(asked)
            await asyncio.sleep(0)
        assert planned == 128
        check(asked, await reading)

    run(scenario, look_ahead=True)


def test_a_pass_planned_on_top_of_a_failed_one_never_runs(no_waiting_to_plan):
    async def scenario(scheduler, worker):
        worker.failure = MemoryError()
        with pytest.raises(MemoryError):
            await scheduler.read(query(range(200)))
        check(query(range(200)), await scheduler.read(query(range(200))))
        assert [batch.positions[0] for batch in worker.passes] == [0, 0, 64, 128, 192]

    run(scenario, look_ahead=True)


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


def test_nothing_is_shared_between_salts():
    async def scenario(scheduler, worker):
        salts = ("a", "b", "", "a")
        readings = [await scheduler.read(query(range(20), cache_salt=salt)) for salt in salts]
        assert [reading.cached_tokens for reading in readings] == [0, 0, 0, 19]

    run(scenario)


def test_a_shallow_query_stops_early_and_shares_only_with_its_like():
    async def scenario(scheduler, worker):
        shallow = query(range(20), [], state_requests=[HiddenStateRequest(1, 12, 20)])
        readings = [await scheduler.read(each) for each in (shallow, shallow, query(range(20)))]
        assert [reading.cached_tokens for reading in readings] == [0, 12, 0]
        assert [batch.depth for batch in worker.passes] == [1, 1, None]

    run(scenario)


def after_preamble(number, **options):
    return query([*range(200), *[1000 + number] * 150], **options)


@pytest.mark.parametrize(
    ("lines", "shared", "cached"),
    [(400, 0, [0, 200, 200]), (0, 200, [0, 200, 200]), (0, 0, [0, 192, 200])],
    ids=["from the journal", "told beforehand", "from the end of a pass"],
)
def test_a_recurrent_model_resumes_where_prompts_part(lines, shared, cached):
    async def scenario(scheduler, worker):
        readings = [await scheduler.read(after_preamble(n, shared=shared)) for n in range(3)]
        assert [reading.cached_tokens for reading in readings] == cached

    run(scenario, 32, lines)


def test_a_batch_computes_its_prefix_once_with_few_states_and_no_journal():
    async def scenario(scheduler, worker):
        readings = await asyncio.gather(*(scheduler.read(after_preamble(n)) for n in range(12)))
        assert sum(reading.computed_tokens for reading in readings) == 200 + 12 * 150

    run(scenario, 2, 0)


def test_a_trie_with_more_open_branches_than_states_is_left_to_the_portable_path():
    comb = [(0,) * depth + (1, 1) for depth in range(6)]
    assert not TreeScheduler(None, Stores(4000, 5, 0), 64).fits(query([7], comb))
    assert TreeScheduler(None, Stores(4000, 6, 0), 64).fits(query([7], comb))


def test_a_long_prompt_does_not_push_out_a_preamble():
    async def scenario(scheduler, worker):
        for asked in (after_preamble(0), after_preamble(1), query([9] * 2000)):
            await scheduler.read(asked)
        assert (await scheduler.read(after_preamble(2))).cached_tokens == 200

    run(scenario, 4, 400)


@pytest.mark.parametrize("states", [0, 8])
def test_echoes_share_a_prefix_within_a_pass_and_later(states):
    async def scenario(scheduler, worker):
        asked = [query([*range(40), 100 + n, 7, 7], [], echo=1) for n in range(5)]
        readings = [*await asyncio.gather(*map(scheduler.read, asked[:4]))]
        readings.append(await scheduler.read(asked[4]))
        assert [reading.computed_tokens for reading in readings] == [43, 4, 4, 4, 4]
        for pair in zip(asked, readings, strict=True):
            check(*pair)

    run(scenario, states, 10 * states)


def test_a_search_computes_only_its_new_nodes_until_the_old_are_evicted():
    first = query(range(20), [(n, n) for n in range(9)], settled=set())
    second = query(range(20), [(n, n, n) for n in range(9)], settled={0, *range(1, 18, 2)})

    async def scenario(scheduler, worker):
        computed = []
        for asked in (first, second, *(query([100 + n] * 2100) for n in range(2)), second):
            reading = await scheduler.read(asked)
            computed.append(reading.computed_tokens)
            if asked is second:
                check(asked, reading)
        assert computed == [29, 9, 2100, 2100, 38]

    run(scenario)
