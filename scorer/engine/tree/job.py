"""One query's progress through as many passes as it needs."""

import math

from scorer.engine.interface import Query, Reading
from scorer.engine.tree.messages import Pass, RowRead, RowResult, Span
from scorer.engine.tree.store import PrefixStore


def slots_needed(query: Query) -> int:
    """The most slots that a query holds between passes."""
    return len(query.context) + max(query.trie.depths)


class Job:
    """The context's last token is the trie's root. Its output is needed, and the store keeps no
    outputs, so only the tokens before it, the stem, are shared with other queries."""

    def __init__(self, query: Query, store: PrefixStore) -> None:
        self.query = query
        self.reading = Reading()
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

    def remaining(self) -> int:
        """Tokens still to compute, after taking up whatever the store has gained."""
        self.reading.cached_tokens += self._store.follow(self._path, self._stem)
        return len(self._stem) - len(self._path) + len(self.query.trie) - self._next_node

    def lay_out(self, batch: Pass, room: int) -> None:
        """Add the next tokens to a pass, `room` at most."""
        rows = min(room, self.remaining())
        trie, known = self.query.trie, len(self._path)

        chunk = self._stem[known : known + rows]
        self._store.extend(self._path, chunk)
        batch.tokens += chunk
        batch.positions += range(known, known + len(chunk))

        nodes = range(self._next_node, self._next_node + rows - len(chunk))
        ends = [len(chunk) + len(self._node_slots) + len(nodes)] * len(chunk)
        first_row = len(chunk) + len(self._node_slots)
        for node in nodes:
            self._node_slots[node] = self._store.take()
            ids = self.query.wanted(node)
            self._awaited.append((node, len(batch.reads), ids))
            batch.reads.append(RowRead(len(batch.tokens), ids, 0 if node else self.query.top_k))
            batch.tokens.append(trie.tokens[node] if node else self.query.context[-1])
            batch.positions.append(len(self._stem) + trie.depths[node])
        ends += [first_row + trie.ends[node] - nodes.start for node in self._node_slots]

        local = [*self._path[known:], *self._node_slots.values()]
        batch.spans.append(Span(self._path[:known], local, ends, rows))
        self._next_node = nodes.stop
        self.reading.computed_tokens += rows

    def absorb(self, results: list[RowResult]) -> None:
        """Take this job's share of a pass's results."""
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
