"""Lays a query out as the rows of a pass, or of as many passes as it needs.

The context `The capital is`, with the candidates `New York City`, `New Delhi`, `Los Angeles` and
`Paris`. The last token of a candidate is only read, so it has no row:

    The - capital - is -+- New -+- York - (City)
                        |       +- (Delhi)
                        +- Los - (Angeles)
                        +- (Paris)

Rows are the stem, and then the trie depth first. So the rows that see a row are one unbroken run:
itself and its descendants, up to its `end`. That list of ends is the whole mask.

    row  token    node  position  end   sees 0 1 2 3 4 5   is read for
     0   The       -       0       6         x
     1   capital   -       1       6         x x
     2   is        0       2       6         x x x         New, Los, Paris
     3   New       1       3       5         x x x x       York, Delhi
     4   York      2       4       5         x x x x x     City
     5   Los       3       3       6         x x x     x   Angeles

Stem tokens that the store already has get no row; they are the span's `prefix`. If a pass had
room only up to row 3, the next span would have the prefix `The capital`, then `is New`, whose
slots were kept because nodes below them were still to come, and then its own rows `York Los`.
"""

import math
from array import array
from collections import deque
from collections.abc import Hashable

from scorer.engine.interface import Query, QueryResult
from scorer.engine.tree.echo import EchoCollector
from scorer.engine.tree.hidden_states import HiddenStateCollector
from scorer.engine.tree.images import ImagePlaces
from scorer.engine.tree.messages import Pass, PassResult, RowRead, Span
from scorer.engine.tree.state_store import StateStore
from scorer.engine.tree.store import Ints, PrefixStore


def scope_of(query: Query) -> Hashable:
    """A pass that stops early leaves the deeper layers of its slots unwritten. So queries share
    slots only with those of the same depth. Likewise, only an echo leaves its logprobs there."""
    return query.cache_salt, query.depth, query.echo


class Layout:
    """The context's last token is the trie's root. Its output is needed, and the store keeps no
    outputs, so only the tokens before it, the stem, are shared with other queries."""

    def __init__(self, query: Query, store: PrefixStore, states: StateStore | None) -> None:
        self.query = query
        self.result = QueryResult(path="tree")
        self.saw_nan = False
        self._store, self._states, self._scope = store, states, scope_of(query)
        self._stem = query.packed_context[:-1]
        self._reusable = min(
            (wanted.start for wanted in query.state_requests), default=len(self._stem)
        )
        self._path = array("i")  # The slots of the stem, as far as it has any.
        self._laid = 0  # Where this query's own rows of the stem end so far.
        self._done = 0  # The stem tokens that need no row, or no further one.
        self._next_node = 0
        self._node_slots: dict[int, int] = {}
        # For each pass whose result is to come: a node, the index of its read, and its ids.
        self._awaited: deque[list[tuple[int, int, list[int]]]] = deque()
        self._hidden_states = HiddenStateCollector(query.state_requests)
        self._images = ImagePlaces(query) if query.images else None
        self._echo = None if query.echo is None else EchoCollector(query.context, query.echo, store)

    @staticmethod
    def slots_needed(query: Query) -> int:
        """The most slots that a query holds between passes."""
        return len(query.context) + max(query.trie.depths)

    @property
    def finished(self) -> bool:
        """Whether all its rows are laid out."""
        return self._next_node == len(self.query.trie)

    @property
    def in_flight(self) -> bool:
        return bool(self._awaited)

    @property
    def remaining(self) -> int:
        """Tokens still to compute."""
        return len(self._stem) - self._done + len(self.query.trie) - self._next_node

    def catch_up(self) -> None:
        """Take up the part of the stem that other queries have stored meanwhile."""
        if self._next_node:
            return
        self._store.follow(self._path, self._stem, self._scope)
        usable = self._usable()
        if self._states:
            usable = self._states.reach(self._path[:usable])
        self._done = max(usable, self._laid)

    def stored_by_others(self) -> Ints:
        """The slots up to where this prompt parts from the others."""
        return self._path[: self._usable() if len(self._path) > self._laid else 0]

    def _usable(self) -> int:
        """The stored tokens whose rows this query has no need to read."""
        return max(len(self._path) - 1, 0) if self._echo else min(len(self._path), self._reusable)

    def open_slots(self) -> list[int]:
        """The slots from which rows of later passes will go on."""
        if not self._next_node:
            return list(self._path[max(self._laid - 1, 0) : self._laid])
        return [self._node_slots[node] for node in self.query.trie.open_parents(self._next_node)]

    def lay_out(self, batch: Pass, room: int) -> None:
        """Add the next tokens to a pass, `room` at most. Call `catch_up` first."""
        trie, first_row = self.query.trie, len(batch.tokens)
        start, parting = self._done, self.stored_by_others()
        chunk = self._stem[start : start + room]
        stop, stored = start + len(chunk), len(self._path)
        self._store.extend(self._path, self._stem[:stop], self._scope)
        self._awaited.append([])
        batch.tokens += chunk
        if self._echo:
            self._echo.ask(batch, range(start, stop), first_row)

        # The span's entries: the stem's chunk, ancestors kept from earlier passes, the new nodes.
        # Those are consecutive, so a node's number plus `shift` is its entry.
        shift = len(chunk) + len(self._node_slots) - self._next_node
        own, node = [*range(len(chunk))], self._next_node
        while node < len(trie) and len(own) < room:
            if self._place(node):
                own.append(node + shift)
                self._add_row(batch, node)
            node += 1
        nodes = range(self._next_node, node)

        ends = [nodes.stop + shift] * len(chunk)  # Every later entry sees the stem.
        ends += [trie.ends[node] + shift for node in self._node_slots]
        local = [*self._path[start:stop], *self._node_slots.values()]
        positions = [*range(start, stop), *map(self._position, self._node_slots)]
        batch.positions += [positions[entry] for entry in own]
        batch.spans.append(Span(self._path[:start].tobytes(), local, positions, ends, own))

        if self._images:
            self._images.mark(batch, first_row, range(start, stop))
        self._hidden_states.ask(batch, range(start, stop + (0 in nodes)), first_row)
        if self._states:
            self._states.forget([*self._path[stored:], *(self._node_slots[n] for n in nodes)])
            self._link(self._states, range(start, stop), nodes)
            self._states.note_parting(parting)
            if start < self.query.shared <= stop:
                self._states.note_parting(self._path[: self.query.shared])
        self._laid, self._done, self._next_node = stop, stop, nodes.stop
        self.result.computed_tokens += len(own)

    def _place(self, node: int) -> bool:
        """Gives the node a slot, and says whether it needs a row."""
        self._node_slots[node] = self._store.take()
        return True

    def _let_go(self, slots: list[int]) -> None:
        self._store.free(slots)

    def _token(self, node: int) -> int:
        return self.query.trie.tokens[node] if node else self.query.context[-1]

    def _position(self, node: int) -> int:
        return len(self._stem) + self.query.trie.depths[node]

    def _add_row(self, batch: Pass, node: int) -> None:
        if self.query.depth is None and node not in (self.query.settled or ()):
            ids = self.query.wanted(node)
            self._awaited[-1].append((node, len(batch.reads), ids))
            batch.reads.append(RowRead(len(batch.tokens), ids, 0 if node else self.query.top_k))
        batch.tokens.append(self._token(node))

    def _link(self, states: StateStore, chunk: range, nodes: range) -> None:
        """Tell the recurrent layers which row continues which."""

        def before(position: int) -> int | None:
            return self._path[position - 1] if position else None

        states.begin_span(self._path[: 0 if nodes.start else chunk.start])
        if chunk:
            states.add_stem(self._path[chunk.start : chunk.stop], before(chunk.start), chunk.start)
        for node in nodes:
            above = self.query.trie.parents[node]
            parent = self._node_slots[above] if node else before(len(self._stem))
            states.add_node(self._node_slots[node], parent, self._position(node))

    def end_pass(self) -> None:
        """Depth first, only the ancestors of the next node are ever attended to again. Passes run
        in order, so the next may be given the other nodes' slots while this one is in flight."""
        ends = self.query.trie.ends
        passed = [node for node in self._node_slots if ends[node] <= self._next_node]
        self._let_go([self._node_slots.pop(node) for node in passed])

    def absorb(self, done: PassResult) -> None:
        """Take this query's share of the result of its earliest pass in flight."""
        result, trie = self.result, self.query.trie
        for node, index, ids in self._awaited.popleft():
            row = done.reads[index]
            result.logprobs[node] = dict(zip(ids, row.logprobs, strict=True))
            result.best[node] = row.best
            self.saw_nan |= math.isnan(row.best[1])
            if node == 0:
                result.top = row.top
        self.saw_nan |= not self._hidden_states.absorb(done.hidden_states)
        if self._echo:
            self._echo.absorb(done.reads, self._path)
            result.echoed = self._echo.tokens
        if self.answered:
            result.hidden_states = self._hidden_states.values()
        if self.finished:
            result.cached_tokens = len(self._stem) + len(trie) - result.computed_tokens

    @property
    def answered(self) -> bool:
        return self.saw_nan or (self.finished and not self.in_flight)

    def release(self) -> None:
        self._let_go(list(self._node_slots.values()))
        self._store.release(list(self._path[-1:]))
