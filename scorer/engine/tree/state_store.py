"""Book-keeping for the worker's stores of recurrent state.

Attention can go on from any stored token. A recurrent layer goes on only from a state, and a state
is too large to keep for each token: Qwen3.5-4B's is 49 MiB. So a few are kept, where prompts part.

That place is not known until a second prompt arrives. For that, a journal holds what recent tokens
gave the recurrent layers. Replaying it runs only the recurrence, which is cheap, and not the model:

    first prompt    a b c d e f    computed, and written to the journal
    second          a b c d x      a b c d replayed, the state after d kept, x computed
    third           a b c d y      y computed, from that state

Tokens that have left the journal are computed a second time instead.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Collection, Sequence

from scorer.engine.tree.messages import Lineage, Stores

_WORTH_SAVING = 16  # Tokens that a state must lie past the one before it.


class _Shelf:
    """A fixed number of places in the worker, each holding something for one slot."""

    def __init__(self, capacity: int) -> None:
        self.places: OrderedDict[int, int] = OrderedDict()  # By slot, the least recent first.
        self._free = list(range(capacity))

    def use(self, slot: int) -> int:
        self.places.move_to_end(slot)
        return self.places[slot]

    def put(self, slot: int, spared: Collection[int] = ()) -> int | None:
        """A place for a new slot, unless all are held by those to be `spared`."""
        if not self._free:
            if (oldest := next((s for s in self.places if s not in spared), None)) is None:
                return None
            self.drop(oldest)
        self.places[slot] = self._free.pop()
        return self.places[slot]

    def put_all(self, slots: list[int]) -> dict[int, int]:
        """Places for the slots that have none: for the last of them, if they are too many."""
        new = [slot for slot in dict.fromkeys(slots) if slot not in self.places]
        del new[: max(len(new) - len(self._free) - len(self.places), 0)]
        free, oldest = self._free, self.places.popitem
        given = {slot: free.pop() if free else oldest(last=False)[1] for slot in new}
        self.places.update(given)
        return given

    def drop(self, slot: int) -> None:
        self._free.append(self.places.pop(slot))


class StateStore:
    """Builds each pass's `Lineage`: `begin_span` and the rows of each span, then `end_pass`."""

    def __init__(self, stores: Stores) -> None:
        self._states, self._journal = _Shelf(stores.states), _Shelf(stores.lines)
        # The states kept where prompts part. The rest were for the next pass, and go first.
        self._lasting: set[int] = set()
        self._positions = [0] * stores.slots
        self._begin_pass()

    def _begin_pass(self) -> None:
        self._lineage = Lineage()
        self._entries: dict[int, int] = {}  # By slot.
        self._partings: list[Sequence[int]] = []
        self._recorded: list[int] = []

    def reach(self, path: Sequence[int]) -> int:
        """How many of a context's stored tokens need not go through the model again."""
        length = self._resumable(path)
        while length < len(path) and (
            path[length] in self._entries or path[length] in self._journal.places
        ):
            length += 1
        return length

    def _resumable(self, path: Sequence[int]) -> int:
        """The length of the longest start of `path` whose state is stored, or is in this pass."""
        stored = self._stored(path)
        # Once a token is in the pass, so is every token between it and a stored state.
        return bisect_left(path, True, stored, key=lambda slot: slot not in self._entries)

    def _stored(self, path: Sequence[int], lasting: bool = False) -> int:
        """The length of the longest start of `path` that ends at a stored state."""
        held = (
            (self._positions[slot], slot)
            for slot in self._states.places
            if not lasting or slot in self._lasting
        )
        return max((at + 1 for at, slot in held if slot in path[at : at + 1]), default=0)

    def begin_span(self, prefix: Sequence[int]) -> None:
        """Make the state after `prefix`, which must be within `reach`, available to new rows."""
        self._lineage.starts.append(len(self._lineage.parents))
        for position in range(self._resumable(prefix), len(prefix)):
            if (slot := prefix[position]) not in self._entries:
                entry = self._add(slot, prefix[position - 1] if position else None)
                self._lineage.replays[entry] = self._journal.use(slot)

    def add_stem(self, slots: Sequence[int], parent: int | None, position: int) -> None:
        """The next rows of the pass, each after the one before. Other queries may use them."""
        first = self._add(slots[0], parent)
        self._lineage.parents += range(first, first + len(slots) - 1)
        for offset, slot in enumerate(slots):
            self._entries[slot], self._positions[slot] = first + offset, position + offset
        self._recorded += slots

    def add_node(self, slot: int, parent: int | None, position: int) -> None:
        self._add(slot, parent)
        self._positions[slot] = position

    def _add(self, slot: int, parent: int | None) -> int:
        entry = len(self._lineage.parents)
        if parent is not None and parent not in self._entries:
            self._lineage.resumes[entry] = self._states.places[parent]
            if parent in self._lasting:
                self._states.use(parent)
        self._lineage.parents.append(-1 if parent is None else self._entries.get(parent, -1))
        self._entries[slot] = entry
        return entry

    def forget(self, slots: list[int]) -> None:
        """These slots now hold other tokens."""
        for shelf in (self._states, self._journal):
            for slot in filter(shelf.places.__contains__, slots):
                shelf.drop(slot)

    def note_parting(self, prefix: Sequence[int]) -> None:
        """Prompts part after `prefix`. Its state is worth keeping, if it is at hand."""
        if prefix and (prefix[-1] in self._entries or prefix[-1] in self._states.places):
            self._partings.append(prefix)

    def end_pass(self, needed: Collection[int]) -> Lineage:
        """An unfinished query will go on from the slots in `needed`."""
        lineage, states = self._lineage, self._states

        def save(slot: int) -> bool:
            if slot in self._entries and slot not in states.places:
                self._lasting.discard(slot)
                if (place := states.put(slot, spared=needed)) is not None:
                    lineage.saves[place] = self._entries[slot]
            return slot in states.places

        for slot in needed:
            if save(slot) and slot not in self._lasting:
                states.places.move_to_end(slot, last=False)
        for prefix in sorted(self._partings, key=len):
            gain = len(prefix) - self._stored(prefix, lasting=True)
            # A query that merely follows an unfinished one has not parted from it yet.
            if gain >= _WORTH_SAVING and prefix[-1] not in needed and save(prefix[-1]):
                self._lasting.add(prefix[-1])
                states.use(prefix[-1])
        for slot, line in self._journal.put_all(self._recorded).items():
            lineage.records[line] = self._entries[slot]
        self._begin_pass()
        return lineage
