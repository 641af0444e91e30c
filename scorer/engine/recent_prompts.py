"""A guess at what vLLM's prefix cache holds, which it has no call to ask."""

from bisect import bisect_left, insort
from collections import deque

from scorer.engine.trie import shared_length
from scorer.text.images import images_in


class RecentPrompts:
    def __init__(self, size: int = 64) -> None:
        self._size = size
        self._by_age: deque[tuple[str, list[int]]] = deque()
        self._sorted: list[tuple[str, list[int]]] = []

    def add(self, prompt: list[int], cache_salt: str) -> None:
        prompt = list(map(int, prompt)) if images_in(prompt) else prompt  # Lets go of their bytes.
        self._by_age.append((cache_salt, prompt))
        insort(self._sorted, (cache_salt, prompt))
        if len(self._by_age) > self._size:
            del self._sorted[bisect_left(self._sorted, self._by_age.popleft())]

    def shared(self, prompt: list[int], cache_salt: str) -> int:
        """The longest prefix that `prompt` has in common with a recent one."""
        place = bisect_left(self._sorted, (cache_salt, prompt))
        near = (p for salt, p in self._sorted[max(place - 1, 0) : place + 1] if salt == cache_salt)
        return max((shared_length(prompt, other) for other in near), default=0)
