"""A guess at what vLLM's prefix cache holds, which it has no call to ask."""

from bisect import bisect_left, insort
from collections import deque

from scorer.engine.trie import shared_length


class RecentPrompts:
    def __init__(self, size: int = 64) -> None:
        self._size = size
        self._by_age: deque[list[int]] = deque()
        self._sorted: list[list[int]] = []

    def add(self, prompt: list[int]) -> None:
        self._by_age.append(prompt)
        insort(self._sorted, prompt)
        if len(self._by_age) > self._size:
            del self._sorted[bisect_left(self._sorted, self._by_age.popleft())]

    def shared(self, prompt: list[int]) -> int:
        """The longest prefix that `prompt` has in common with a recent one."""
        place = bisect_left(self._sorted, prompt)
        neighbours = self._sorted[max(place - 1, 0) : place + 1]
        return max((shared_length(prompt, other) for other in neighbours), default=0)
