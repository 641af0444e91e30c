"""Lets single requests go ahead of batches, which still get their turns.

A pass cannot be interrupted, so a single request waits for the one under way. Full passes are the
quickest way through a batch, and a batch keeps them until it meets a single request. From then on
it goes in small chunks, until none has come for a while. However many single requests there are,
it gets a chunk after each full pass of theirs.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

_CHUNKS_IN_A_PASS = 8
_MEMORY_SECONDS = 10


class PriorityPolicy:
    def __init__(self, pass_tokens: int) -> None:
        self.pass_tokens = pass_tokens
        self.chunk_tokens = max(pass_tokens // _CHUNKS_IN_A_PASS, 1)
        self._present: Counter[bool] = Counter()  # Queries at the engine, by `low_priority`.
        self._last_met = -math.inf

    @contextmanager
    def present(self, low_priority: bool) -> Iterator[None]:
        """While a query is at the engine."""
        self._present[low_priority] += 1
        try:
            yield
        finally:
            if self._both_present:
                self._last_met = time.monotonic()
            self._present[low_priority] -= 1

    @property
    def _both_present(self) -> bool:
        return bool(self._present[True] and self._present[False])

    @property
    def crowded(self) -> bool:
        """Whether batches must keep to `chunk_tokens` at a time."""
        return self._both_present or time.monotonic() - self._last_met < _MEMORY_SECONDS


class PriorityGate:
    """Holds a batch's reads back from a scheduler that would fill its passes with them.

    They wait only for reads that are running. A single query that is itself waiting may be waiting
    for something that the batch holds.
    """

    def __init__(self, policy: PriorityPolicy) -> None:
        self._policy = policy
        self._running: Counter[bool] = Counter()  # Tokens, by `low_priority`.
        self._overtaken_by = 0  # Tokens of single requests, since batches last earned a chunk.
        self._earned = 0  # What is left of that chunk.
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def turn(self, low_priority: bool, tokens: int) -> AsyncIterator[None]:
        if low_priority:
            async with self._queue:
                while self._must_wait(tokens):
                    self._changed.clear()
                    await self._changed.wait()
            self._earned -= tokens
        else:
            self._overtaken_by += tokens
            if self._overtaken_by >= self._policy.pass_tokens:
                self._overtaken_by, self._earned = 0, self._policy.chunk_tokens
                self._changed.set()
        self._running[low_priority] += tokens
        try:
            yield
        finally:
            self._running[low_priority] -= tokens
            self._changed.set()

    def _must_wait(self, tokens: int) -> bool:
        if self._running[False] and self._earned <= 0:
            return True
        ahead = self._running[True]
        return self._policy.crowded and ahead > 0 and ahead + tokens > self._policy.chunk_tokens
