"""Lays out one round of a search, which goes on from the nodes that earlier rounds computed."""

from bisect import bisect_left

from scorer.engine.interface import Query
from scorer.engine.tree.layout import Layout
from scorer.engine.tree.state_store import StateStore
from scorer.engine.tree.store import PrefixStore


class SearchLayout(Layout):
    """Its nodes stay in the store, as a stem's tokens do. A settled node that is still there is
    only attended to. One that has been evicted is computed again."""

    def __init__(self, query: Query, store: PrefixStore, states: StateStore | None) -> None:
        assert states is None  # A recurrent layer would need a state for each such node.
        super().__init__(query, store, states)
        self._settled = sorted(query.settled or ())
        self._held: list[int] = []

    @staticmethod
    def slots_needed(query: Query) -> int:
        return len(query.context) + len(query.trie)

    @property
    def remaining(self) -> int:
        """If nothing has been evicted."""
        return super().remaining - len(self._settled) + bisect_left(self._settled, self._next_node)

    def _place(self, node: int) -> bool:
        root_parent = self._path[-1] if self._path else self._scope
        parent = self._node_slots[self.query.trie.parents[node]] if node else root_parent
        found = self._store.find(parent, self._token(node))
        slot = self._store.add(parent, self._token(node)) if found is None else found
        self._node_slots[node] = slot
        self._held.append(slot)
        return found is None or node not in (self.query.settled or ())

    def _let_go(self, slots: list[int]) -> None:
        """Not before the end, so that a node is never evicted ahead of its children."""

    def release(self) -> None:
        self._store.release([*self._path[-1:], *self._held])
