"""Book-keeping for the worker's store of keys and values: one slot a token."""

from array import array
from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeAlias

from scorer.engine.tree.messages import Stores

Ints: TypeAlias = "array[int]"  # Sliced, compared and sent without a step of Python for each.

BLOCK = 64  # Tokens that one look-up passes over, so that a long stored prefix costs little.
_FEWEST_STATES, _MOST_STATES = 4, 32
_MOST_LINES = 2048


def block_hashes(tokens: Ints, scope: Hashable) -> list[int]:
    """One for each whole block. Two contexts have the same one where they would share its slots."""
    hashes = [hash(scope)]
    for stop in range(BLOCK, len(tokens) + 1, BLOCK):
        hashes.append(hash((hashes[-1], tokens[stop - BLOCK : stop].tobytes())))
    return hashes[1:]


class PrefixStore:
    """Hands out slots, and remembers contexts token by token until their slots are needed.

    A path is the slots of a context's first tokens. A stored token holds its parent, so a path's
    owner holds only the last slot, and must `release` it. Contexts share slots only within one
    `scope`, which stands in for a first token's parent.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = list(range(capacity - 1, -1, -1))
        self._slots: dict[tuple[Hashable, int], int] = {}  # (parent's slot, token) -> slot
        self._keys: dict[int, tuple[Hashable, int]] = {}
        self._blocks: dict[tuple[Hashable, bytes], Ints] = {}  # The same, for a block of tokens.
        self._block_keys: dict[int, tuple[Hashable, bytes]] = {}  # By the block's last slot.
        self._holders = [0] * capacity
        self._released: OrderedDict[int, None] = OrderedDict()  # Oldest first. Some are still held.
        self.echoes: dict[int, bytes] = {}  # By slot: what `EchoCollector` knows of its token.

    def take(self) -> int:
        """A slot for the caller alone, until it is given back with `free`."""
        if self._free:
            return self._free.pop()
        while self._holders[slot := self._released.popitem(last=False)[0]]:
            pass
        parent, _ = key = self._keys.pop(slot)
        del self._slots[key]
        if slot in self._block_keys:
            del self._blocks[self._block_keys.pop(slot)]
        self.echoes.pop(slot, None)
        if isinstance(parent, int):
            self._holders[parent] -= 1
            if not self._holders[parent] and parent not in self._released:
                self._released[parent] = None
                self._released.move_to_end(parent, last=False)
        return slot

    def free(self, slots: list[int]) -> None:
        self._free += slots

    def known_length(self, tokens: Ints, scope: Hashable) -> int:
        self._walk(path := array("i"), tokens, scope)
        return len(path)

    def follow(self, path: Ints, tokens: Ints, scope: Hashable) -> None:
        """Lengthen `path` along `tokens` as far as they are stored."""
        before = len(path)
        self._walk(path, tokens, scope)
        if len(path) > before:
            self._holders[path[-1]] += 1
            if before:
                self._holders[path[before - 1]] -= 1

    def _walk(self, path: Ints, tokens: Ints, scope: Hashable) -> None:
        while (at := len(path)) < len(tokens):
            parent = path[-1] if path else scope
            if at % BLOCK == 0 and (
                block := self._blocks.get((parent, tokens[at : at + BLOCK].tobytes()))
            ):
                path += block
            elif (slot := self._slots.get((parent, tokens[at]))) is not None:
                path.append(slot)
            else:
                return

    def extend(self, path: Ints, tokens: Ints, scope: Hashable) -> None:
        """Give slots to the `tokens` past the end of `path`. The next pass must compute them."""
        before, parent = len(path), path[-1] if path else scope
        for token in tokens[before:]:
            key = parent, token
            parent = self._slots[key] = self.take()
            self._keys[parent], self._holders[parent] = key, 1  # The hold passes to each child.
            path.append(parent)
        for start in range(before // BLOCK * BLOCK, len(path) - BLOCK + 1, BLOCK):
            block = path[start : start + BLOCK]
            whole = path[start - 1] if start else scope, tokens[start : start + BLOCK].tobytes()
            self._blocks[whole], self._block_keys[block[-1]] = block, whole

    def find(self, parent: Hashable, token: int) -> int | None:
        """Holds the slot of a stored token."""
        if (slot := self._slots.get((parent, token))) is not None:
            self._holders[slot] += 1
        return slot

    def add(self, parent: Hashable, token: int) -> int:
        """Holds a new slot for a token after a held one."""
        slot = self._slots[parent, token] = self.take()
        self._keys[slot], self._holders[slot] = (parent, token), 1
        if isinstance(parent, int):
            self._holders[parent] += 1
        return slot

    def release(self, held: list[int]) -> None:
        for slot in reversed(held):
            self._holders[slot] -= 1
            self._released[slot] = None
            self._released.move_to_end(slot)


def share_out(budget: int, costs: Stores, wanted_slots: int) -> Stores:
    """States get a quarter of `budget` bytes, the journal an eighth, and slots the rest."""
    states = lines = 0
    if costs.states:
        states = min(max(budget // 4 // costs.states, _FEWEST_STATES), _MOST_STATES)
        lines = min(budget // 8 // costs.lines, _MOST_LINES)
    left = max(budget - states * costs.states - lines * costs.lines, 0)
    return Stores(min(wanted_slots, left // max(costs.slots, 1)), states, lines)
