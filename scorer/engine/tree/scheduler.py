"""Packs waiting queries into passes. One pass runs at a time."""

import asyncio
import contextvars
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from scorer.engine.interface import Query, QueryResult
from scorer.engine.priority import PriorityPolicy
from scorer.engine.tree.layout import Layout, scope_of
from scorer.engine.tree.messages import Pass, PassResult, Stores
from scorer.engine.tree.search_layout import SearchLayout
from scorer.engine.tree.state_store import StateStore
from scorer.engine.tree.store import BLOCK, PrefixStore, block_hashes
from scorer.runtime.trace import current_trace

RunPass = Callable[[Pass], Awaitable[PassResult]]
_Planned = tuple[Pass, list["_Ticket"]]

_LOOK_AHEAD_SECONDS = 0.002  # How often it looks for a next pass while one runs.


@dataclass(eq=False)
class _Lane:
    """A share of the store. Queries enter in order of arrival while their slots fit. The blocks
    of a prefix that several have in common count once."""

    room: int
    singles: deque["_Ticket"] = field(default_factory=deque)
    batches: deque["_Ticket"] = field(default_factory=deque)
    _holders: Counter[int] = field(default_factory=Counter)  # By a block's hash.

    def price(self, ticket: "_Ticket") -> int:
        return ticket.slots - BLOCK * sum(map(self._holders.__contains__, ticket.blocks))

    def enter(self, ticket: "_Ticket") -> None:
        self.room -= self.price(ticket)
        self._holders.update(ticket.blocks)

    def leave(self, ticket: "_Ticket") -> None:
        for block in ticket.blocks:
            if left := self._holders.pop(block) - 1:
                self._holders[block] = left
        self.room += self.price(ticket)


@dataclass(eq=False)
class _Ticket:
    query: Query
    lane: _Lane
    slots: int
    blocks: list[int]
    result: asyncio.Future[QueryResult] = field(default_factory=asyncio.Future)
    started: asyncio.Event = field(default_factory=asyncio.Event)


class TreeScheduler:
    def __init__(
        self,
        run_pass: RunPass,
        stores: Stores,
        pass_tokens: int,
        policy: PriorityPolicy | None = None,
        look_ahead: bool = False,
    ) -> None:
        """With `look_ahead`, it plans the next pass while one runs. That suits a GPU, where the
        two do not compete for the cores."""
        self._look_ahead = look_ahead
        self._policy = policy or PriorityPolicy(pass_tokens)
        self._overtaken_by = 0  # Tokens of single requests since a batch last had a pass.
        self._run_pass = run_pass
        self._pass_tokens = pass_tokens
        self._stores = stores
        self.keeps_states = stores.states > 0
        self._empty_stores()
        # Short queries have a lane of their own, so that long ones and batches cannot fill it.
        held_between_passes = stores.slots - pass_tokens
        self._short = _Lane(held_between_passes // 3)
        self._long = _Lane(held_between_passes - self._short.room)
        self._short_limit = min(pass_tokens, self._short.room)
        self.max_slots = self._long.room
        self._running: dict[_Ticket, Layout] = {}
        self._pump: asyncio.Task[None] | None = None

    def _empty_stores(self) -> None:
        self.store = PrefixStore(self._stores.slots)
        self._states = StateStore(self._stores) if self.keeps_states else None

    def fits(self, query: Query) -> bool:
        if self._states and query.trie.most_open_parents() > self._stores.states:
            return False  # Between two passes, each such branch point needs its state kept.
        return Layout.slots_needed(query) <= self.max_slots

    def _layout_for(self, query: Query) -> type[Layout]:
        keeps_nodes = query.settled is not None and not self.keeps_states
        fits = keeps_nodes and SearchLayout.slots_needed(query) <= self.max_slots
        return SearchLayout if fits else Layout

    def _new_layout(self, query: Query) -> Layout:
        return self._layout_for(query)(query, self.store, self._states)

    def stored_length(self, query: Query) -> int:
        return self.store.known_length(query.packed_context, scope_of(query))

    async def read(self, query: Query) -> QueryResult:
        slots = self._layout_for(query).slots_needed(query)
        is_short = slots <= self._short_limit and not query.low_priority
        blocks = block_hashes(query.packed_context[:-1], scope_of(query))
        ticket = _Ticket(query, self._short if is_short else self._long, slots, blocks)
        (ticket.lane.batches if query.low_priority else ticket.lane.singles).append(ticket)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run(), context=contextvars.Context())
        trace = current_trace()
        try:
            with trace.stage("queue"):
                await ticket.started.wait()
            with trace.stage("engine"):
                return await ticket.result
        finally:
            ticket.result.cancel()

    async def _run(self) -> None:
        planned = None
        while planned or self._admit():
            try:
                batch, tickets = planned or self._pack()
                result, planned = await self._run_and_plan(batch)
                if not self._deliver(tickets, result):
                    planned = None
            except Exception as error:
                self._fail_running(error)
                planned = None
            if not planned:  # Let finished requests reply before the next pass takes the cores.
                await asyncio.sleep(0)

    async def _run_and_plan(self, batch: Pass) -> tuple[PassResult, _Planned | None]:
        """Only a full pass is planned early, since nobody who arrives later can join it."""
        if not self._look_ahead:
            return await self._run_pass(batch), None
        running = asyncio.ensure_future(self._run_pass(batch))
        while not (await asyncio.wait([running], timeout=_LOOK_AHEAD_SECONDS))[0]:
            self._admit()
            waiting = sum(self._running[ticket].remaining for ticket in self._caught_up())
            if waiting >= self._pass_tokens and not self._policy.crowded:
                planned = self._pack()
                return await running, planned
        return running.result(), None

    def _admit(self) -> bool:
        for ticket, layout in list(self._running.items()):
            if ticket.result.done() and not layout.in_flight:
                self._running.pop(ticket).release()
                ticket.lane.leave(ticket)
        for lane in (self._short, self._long):
            while (waiting := self._first_in(lane)) and (
                waiting[0].result.done() or lane.price(waiting[0]) <= lane.room
            ):
                ticket = waiting.popleft()
                if not ticket.result.done():
                    lane.enter(ticket)
                    self._running[ticket] = self._new_layout(ticket.query)
        return bool(self._running)

    def _first_in(self, lane: _Lane) -> deque[_Ticket]:
        """Single queries go ahead, unless that would leave no batch running."""
        if lane.singles and (not lane.batches or any(t.query.low_priority for t in self._running)):
            return lane.singles
        return lane.batches

    def _caught_up(self) -> list[_Ticket]:
        """The queries with rows still to lay out, each told what the store now has."""
        tickets = [t for t, at in self._running.items() if not (at.finished or t.result.done())]
        for ticket in tickets:
            self._running[ticket].catch_up()
        return tickets

    def _next_turn(self, waiting: list[_Ticket]) -> tuple[list[_Ticket], _Ticket | None, int]:
        """The queries of the next pass, all single or all of batches; the one that may be left
        unfinished; and the pass's size. Two are never unfinished, as each would need its states."""
        begun = next((ticket for ticket in waiting if ticket.started.is_set()), None)
        batches_are_due = self._overtaken_by >= self._pass_tokens
        for low_priority in (batches_are_due, not batches_are_due):
            tickets = [ticket for ticket in waiting if ticket.query.low_priority == low_priority]
            size = (
                self._policy.chunk_tokens
                if low_priority and self._policy.crowded
                else self._pass_tokens
            )
            if tickets and (begun is None or begun in tickets):
                return tickets, begun or tickets[0], size
            if any(self._running[ticket].remaining <= size for ticket in tickets):
                return tickets, None, size
        raise AssertionError("No query is running")

    def _pack(self) -> _Planned:
        """Queries that can finish go first, the smallest leading. The oldest always advances."""
        batch = Pass()
        packed: list[_Ticket] = []

        def pack(ticket: _Ticket, room: int) -> None:
            self._running[ticket].lay_out(batch, room)
            packed.append(ticket)
            ticket.started.set()

        waiting = self._caught_up()
        tickets, oldest, size = self._next_turn(waiting)
        share = max(size // 4, 1) if oldest else 0
        # Sizes are compared coarsely, so that queries of one kind keep their order.
        for ticket in sorted(tickets, key=lambda t: self._running[t].remaining.bit_length()):
            reserved = 0 if ticket is oldest or oldest in packed else share
            room = size - len(batch.tokens) - reserved
            self._running[ticket].catch_up()  # With the queries just packed.
            if self._running[ticket].remaining <= room:
                pack(ticket, room)
        if oldest and oldest not in packed:
            # Filling the pass up would only delay the queries that finish in it.
            self._running[oldest].catch_up()
            pack(oldest, share if packed else size)
        is_batch = tickets[0].query.low_priority
        self._overtaken_by = 0 if is_batch else self._overtaken_by + len(batch.tokens)
        depths = [ticket.query.depth for ticket in packed]
        batch.depth = None if None in depths else max(filter(None, depths))
        if self._states:
            for layout in (self._running[t] for t in waiting if t not in packed):
                layout.catch_up()  # A query that waits shows where it parts from those packed.
                self._states.note_parting(layout.stored_by_others())
            needed = [slot for ticket in waiting for slot in self._running[ticket].open_slots()]
            batch.lineage = self._states.end_pass(needed)
        for ticket in packed:
            self._running[ticket].end_pass()
        return batch, packed

    def _deliver(self, tickets: list[_Ticket], result: PassResult) -> bool:
        """Returns whether the stores are still sound."""
        spoilt = False
        for ticket in tickets:
            layout = self._running[ticket]
            layout.absorb(result)
            spoilt |= layout.saw_nan
            if layout.answered and not ticket.result.done():
                ticket.result.set_result(layout.result)
        if spoilt:
            # A NaN passes through a mask, into earlier tokens that other queries would reuse.
            self._empty_stores()
            self._running = {ticket: self._new_layout(ticket.query) for ticket in self._running}
        return not spoilt

    def _fail_running(self, error: Exception) -> None:
        for ticket in self._running:
            ticket.lane.leave(ticket)
            ticket.started.set()
            if not ticket.result.done():
                ticket.result.set_exception(error)
        self._running.clear()
        # The failed pass may have left any of its slots unwritten.
        self._empty_stores()
