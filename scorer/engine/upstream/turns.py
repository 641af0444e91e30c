"""Bounds the reads in flight, and shares them between requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from scorer.trace import Trace, current_trace


class Turns:
    """A request queues for only `limit` turns at a time, so a batch cannot put all its reads
    ahead of another caller's one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._all = asyncio.Semaphore(limit)
        self._by_request: WeakKeyDictionary[Trace, asyncio.Semaphore] = WeakKeyDictionary()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        own = self._by_request.setdefault(current_trace(), asyncio.Semaphore(self._limit))
        async with own, self._all:
            yield
