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

from scorer.engine.interface import Query, Reading
from scorer.engine.tree.messages import Pass, RowRead, RowResult, Span
from scorer.engine.tree.store import PrefixStore


def slots_needed(query: Query) -> int:
    """The most slots that a query holds between passes."""
    return len(query.context) + max(query.trie.depths)


class Layout:
    """The context's last token is the trie's root. Its output is needed, and the store keeps no
    outputs, so only the tokens before it, the stem, are shared with other queries."""

    def __init__(self, query: Query, store: PrefixStore) -> None:
        self.query = query
        self.reading = Reading(path="tree")
        self.saw_nan = False
        self._store = store
        self._stem = query.context[:-1]
        self._path: list[int] = []
        self._next_node = 0
        self._node_slots: dict[int, int] = {}
        self._awaited: list[tuple[int, int, list[int]]] = []  # node, index of its read, ids

    @property
    def finished(self) -> bool:
        return self._next_node == len(self.query.trie)

    def catch_up(self) -> None:
        """Take up the part of the stem that other queries have stored meanwhile."""
        self.reading.cached_tokens += self._store.follow(self._path, self._stem)

    @property
    def remaining(self) -> int:
        """Tokens still to compute."""
        return len(self._stem) - len(self._path) + len(self.query.trie) - self._next_node

    def lay_out(self, batch: Pass, room: int) -> None:
        """Add the next tokens to a pass, `room` at most. Call `catch_up` first."""
        rows = min(room, self.remaining)
        trie, known = self.query.trie, len(self._path)

        chunk = self._stem[known : known + rows]
        self._store.extend(self._path, chunk)
        batch.tokens += chunk
        batch.positions += range(known, known + len(chunk))

        nodes = range(self._next_node, self._next_node + rows - len(chunk))
        # The span's entries: the stem's chunk, ancestors kept from earlier passes, the new nodes.
        first_new = len(chunk) + len(self._node_slots)
        for node in nodes:
            self._node_slots[node] = self._store.take()
            ids = self.query.wanted(node)
            self._awaited.append((node, len(batch.reads), ids))
            batch.reads.append(RowRead(len(batch.tokens), ids, 0 if node else self.query.top_k))
            batch.tokens.append(trie.tokens[node] if node else self.query.context[-1])
            batch.positions.append(len(self._stem) + trie.depths[node])

        ends = [first_new + len(nodes)] * len(chunk)  # Every later entry sees the stem.
        # New nodes are consecutive, so a node's number less `nodes.start` is its place among them.
        ends += [first_new + trie.ends[node] - nodes.start for node in self._node_slots]
        local = [*self._path[known:], *self._node_slots.values()]
        batch.spans.append(Span(self._path[:known], local, ends, rows))
        self._next_node = nodes.stop
        self.reading.computed_tokens += rows

    def absorb(self, results: list[RowResult]) -> None:
        """Take this query's share of a pass's results."""
        for node, index, ids in self._awaited:
            result = results[index]
            self.reading.logprobs[node] = dict(zip(ids, result.logprobs, strict=True))
            self.reading.best[node] = result.best
            self.saw_nan |= math.isnan(result.best[1])
            if node == 0:
                self.reading.top = result.top
        self._awaited.clear()
        # Depth first, only the ancestors of the next node are ever attended to again.
        trie = self.query.trie
        passed = [node for node in self._node_slots if trie.ends[node] <= self._next_node]
        self._store.free([self._node_slots.pop(node) for node in passed])

    def release(self) -> None:
        self._store.free(list(self._node_slots.values()))
        self._store.release(self._path)
