"""Keeping the event loop free, and running many pieces of one request together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# About two milliseconds' worth of each kind of work. Below that, a thread costs more.
_INLINE_CHARACTERS = 4096
_INLINE_TOKENS = 4096
_INLINE_JSON_BYTES = 2**18


async def off_loop(
    work: Callable[[], T], *, characters: int = 0, tokens: int = 0, json_bytes: int = 0
) -> T:
    """Run `work`, in a thread if it has many `characters` to tokenise, `tokens` to spell or
    `json_bytes` to parse."""
    if (
        characters > _INLINE_CHARACTERS
        or tokens > _INLINE_TOKENS
        or json_bytes > _INLINE_JSON_BYTES
    ):
        return await asyncio.to_thread(work)
    return work()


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
