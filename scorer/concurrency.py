"""Keeping the event loop free, and running many pieces of one request together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_INLINE_CHARS = 4096  # About two milliseconds of tokenising; a thread costs more below that.


async def off_loop(size: int, work: Callable[[], T]) -> T:
    """Run `work`, in a thread if its input of `size` characters is long."""
    return work() if size <= _INLINE_CHARS else await asyncio.to_thread(work)


async def map_together(
    work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int = 64
) -> list[R]:
    """Results in order. Enough items run at once to fill a pass; a failure cancels the rest."""
    results: dict[int, R] = {}
    pending = enumerate(items)

    async def drain() -> None:
        for index, item in pending:
            results[index] = await work(item)
            await asyncio.sleep(0)  # An item that is refused never waits, and would hog the loop.

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, len(items))):
                group.create_task(drain())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(items))]
