"""Lets single requests go ahead of batches, which still get their turns.

A pass cannot be interrupted, so a single request waits for the one under way. Full passes are the
quickest way through a batch, and a batch keeps them until it meets a single request. From then on
it goes in small helpings, until none has come for a while.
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
        self._pass_tokens = pass_tokens
        self.helping = max(pass_tokens // _HELPINGS_IN_A_PASS, 1)
        self._present: Counter[bool] = Counter()  # Queries at the engine, by `gives_way`.
        self._last_met = -math.inf
        self._overtaken_by = 0  # Tokens of single requests, since a batch last had a turn.
        self._under_way = 0  # Tokens of batches in `turn`.
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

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
            self._changed.set()

    @property
    def _both_present(self) -> bool:
        return bool(self._present[True] and self._present[False])

    @property
    def crowded(self) -> bool:
        """Whether batches must keep to a `helping` at a time."""
        return self._both_present or time.monotonic() - self._last_met < _MEMORY_SECONDS

    @property
    def batches_are_due(self) -> bool:
        return self._overtaken_by >= self._pass_tokens

    def note_work(self, gives_way: bool, tokens: int) -> None:
        self._overtaken_by = 0 if gives_way else self._overtaken_by + tokens
        self._changed.set()

    @asynccontextmanager
    async def turn(self, tokens: int) -> AsyncIterator[None]:
        """For a batch's work where someone else packs the passes: it is held back until then."""
        async with self._queue:
            while self._must_wait(tokens):
                self._changed.clear()
                await self._changed.wait()
            self.note_work(True, tokens)
        self._under_way += tokens
        try:
            yield
        finally:
            self._under_way -= tokens
            self._changed.set()

    def _must_wait(self, tokens: int) -> bool:
        if self._present[False] and not self.batches_are_due:
            return True
        return self.crowded and self._under_way > 0 and self._under_way + tokens > self.helping
