"""Lets single requests go ahead of batches, which still get their turns.

A pass cannot be interrupted, so a single request waits for the one under way. Full passes are the
quickest way through a batch, and a batch keeps them until it meets a single request. From then on
it goes in small helpings, until none has come for a while. However many single requests there are,
it gets a helping after each full pass of theirs.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

_HELPINGS_IN_A_PASS = 8
_MEMORY_SECONDS = 10


class RightOfWay:
    def __init__(self, pass_tokens: int) -> None:
        self.pass_tokens = pass_tokens
        self.helping = max(pass_tokens // _HELPINGS_IN_A_PASS, 1)
        self._present: Counter[bool] = Counter()  # Queries at the engine, by `gives_way`.
        self._last_met = -math.inf

    @contextmanager
    def present(self, gives_way: bool) -> Iterator[None]:
        """While a query is at the engine."""
        self._present[gives_way] += 1
        try:
            yield
        finally:
            if self._both_present:
                self._last_met = time.monotonic()
            self._present[gives_way] -= 1

    @property
    def _both_present(self) -> bool:
        return bool(self._present[True] and self._present[False])

    @property
    def crowded(self) -> bool:
        """Whether batches must keep to a `helping` at a time."""
        return self._both_present or time.monotonic() - self._last_met < _MEMORY_SECONDS


class Turnstile:
    """Holds a batch's reads back from a scheduler that would fill its passes with them.

    They wait only for reads that are running. A single query that is itself waiting may be waiting
    for something that the batch holds.
    """

    def __init__(self, way: RightOfWay) -> None:
        self._way = way
        self._running: Counter[bool] = Counter()  # Tokens, by `gives_way`.
        self._overtaken_by = 0  # Tokens of single requests, since batches last earned a helping.
        self._earned = 0  # What is left of that helping.
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def turn(self, gives_way: bool, tokens: int) -> AsyncIterator[None]:
        if gives_way:
            async with self._queue:
                while self._must_wait(tokens):
                    self._changed.clear()
                    await self._changed.wait()
            self._earned -= tokens
        else:
            self._overtaken_by += tokens
            if self._overtaken_by >= self._way.pass_tokens:
                self._overtaken_by, self._earned = 0, self._way.helping
                self._changed.set()
        self._running[gives_way] += tokens
        try:
            yield
        finally:
            self._running[gives_way] -= tokens
            self._changed.set()

    def _must_wait(self, tokens: int) -> bool:
        if self._running[False] and self._earned <= 0:
            return True
        ahead = self._running[True]
        return self._way.crowded and ahead > 0 and ahead + tokens > self._way.helping
