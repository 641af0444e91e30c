"""Book-keeping for the worker's store of keys and values: one slot a token."""

from collections import OrderedDict
from collections.abc import Hashable


class PrefixStore:
    """Hands out slots, and remembers contexts token by token until their slots are needed.

    A path is the list of slots of a context's first tokens. Its holder must `release` it.
    Contexts share slots only within one `scope`, which stands in for a first token's parent.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = list(range(capacity - 1, -1, -1))
        self._slots: dict[tuple[Hashable, int], int] = {}  # (parent's slot, token) -> slot
        self._keys: dict[int, tuple[Hashable, int]] = {}
        self._holders = [0] * capacity
        # Oldest first. Paths are released from their end, so a token goes before its parent.
        self._idle: OrderedDict[int, None] = OrderedDict()
        self.echoes: dict[int, bytes] = {}  # By slot: what `EchoCollector` knows of its token.

    def take(self) -> int:
        """A slot for the caller alone, until it is given back with `free`."""
        if self._free:
            return self._free.pop()
        slot, _ = self._idle.popitem(last=False)
        del self._slots[self._keys.pop(slot)]
        self.echoes.pop(slot, None)
        return slot

    def free(self, slots: list[int]) -> None:
        self._free += slots

    def known_length(self, tokens: list[int], scope: Hashable) -> int:
        slot = scope
        for length, token in enumerate(tokens):
            if (slot := self._slots.get((slot, token))) is None:
                return length
        return len(tokens)

    def follow(self, path: list[int], tokens: list[int], scope: Hashable) -> None:
        """Lengthen `path` along `tokens` as far as they are stored."""
        for index in range(len(path), len(tokens)):
            if (slot := self.find(path[-1] if path else scope, tokens[index])) is None:
                return
            path.append(slot)

    def extend(self, path: list[int], tokens: list[int], scope: Hashable) -> None:
        """Give slots to new tokens after `path`. The next pass must compute them."""
        for token in tokens:
            path.append(self.add(path[-1] if path else scope, token))

    def find(self, parent: Hashable, token: int) -> int | None:
        """Holds the slot of a stored token."""
        if (slot := self._slots.get((parent, token))) is not None:
            self._holders[slot] += 1
            self._idle.pop(slot, None)
        return slot

    def add(self, parent: Hashable, token: int) -> int:
        slot = self._slots[parent, token] = self.take()
        self._keys[slot], self._holders[slot] = (parent, token), 1
        return slot

    def release(self, path: list[int]) -> None:
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None
