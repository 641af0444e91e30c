"""Keeping the event loop free, and running many pieces of one request together."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# About two milliseconds' worth of each kind of work. Below that, a thread costs more.
_INLINE_CHARACTERS = 4096
_INLINE_TOKENS = 4096
_INLINE_REQUEST_SIZE = 2**17
_INLINE_SECONDS = 0.02  # For all work in one turn of the loop: small pieces add up.

_request_size: ContextVar[int] = ContextVar("request_size", default=0)
_abandoned: ContextVar[threading.Event] = ContextVar("abandoned")
_inline_seconds: list[float] = []


def note_request_size(size: int) -> None:
    """In bytes of body, or characters of text. Every step of a large request gets a thread."""
    _request_size.set(size)


def raise_request_size(size: int) -> None:
    """For a request that turns out to be larger than its body."""
    _request_size.set(max(size, _request_size.get()))


async def run_in_thread(work: Callable[[], T], *, characters: int = 0, tokens: int = 0) -> T:
    """Run `work`, in a thread if the request is large, or if it has many `characters` to tokenise
    or `tokens` to spell."""
    if (
        characters > _INLINE_CHARACTERS
        or tokens > _INLINE_TOKENS
        or _request_size.get() > _INLINE_REQUEST_SIZE
        or sum(_inline_seconds) > _INLINE_SECONDS
    ):
        return await in_thread(work)
    if not _inline_seconds:
        asyncio.get_running_loop().call_soon(_inline_seconds.clear)
    started = time.perf_counter()
    try:
        return work()
    finally:
        _inline_seconds.append(time.perf_counter() - started)


async def in_thread(work: Callable[[], T]) -> T:
    """If the wait is cancelled, `work` ends at its next `stop_if_abandoned`."""
    abandoned = threading.Event()

    def run() -> T:
        _abandoned.set(abandoned)
        return work()

    try:
        return await asyncio.to_thread(run)
    finally:
        abandoned.set()


def stop_if_abandoned() -> None:
    """A thread cannot be cancelled, so long work in one calls this between its steps."""
    if (abandoned := _abandoned.get(None)) and abandoned.is_set():
        raise asyncio.CancelledError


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
