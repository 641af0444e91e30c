"""One request's share of the service, from its first byte to its last.

A route that multiplies its input plans its cost first, and is refused or admitted whole. All work
is then counted again as it is done, so a plan that was too low, or none, passes no limit either.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

import msgspec

from scorer.admission.cost import Cost
from scorer.errors import Overloaded
from scorer.settings import Settings

T = TypeVar("T")

_PASSES_AHEAD = 4  # Enough to keep an engine busy with one request.


class Admission:
    """What all requests share."""

    def __init__(self, settings: Settings, pass_tokens: int = 2048, sequences: int = 256) -> None:
        self.settings = settings
        self.tokens = Pool(settings.max_queued_tokens, "tokens are waiting", "--max-queued-tokens")
        self.bytes = Pool(
            settings.max_queued_bytes, "bytes of bodies and replies are held", "--max-queued-bytes"
        )
        self.tokens_ahead = _PASSES_AHEAD * pass_tokens
        # A request's further choices get half of the engine's places. Its first needs none of them.
        self.spare_sequences = sequences // 2
        self.progress = asyncio.Event()

    @contextmanager
    def budget(self) -> Iterator["RequestBudget"]:
        """What this task and its children do in the block is one request's."""
        budget = RequestBudget(self)
        outer = _current.set(budget)
        try:
            yield budget
        finally:
            _current.reset(outer)
            self.tokens.hold(budget, 0)
            self.bytes.hold(budget, 0)

    def announce_progress(self) -> None:
        self.progress.set()
        self.progress.clear()


class RequestBudget:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.settings = admission.settings
        self.spent = Cost(self.settings)
        self.admitted = False
        self.is_batch = False  # Its queries give way to those of single requests.
        self.body_bytes = 0
        self._remaining = 0  # Tokens of the plan.
        self._running = 0  # Tokens at the engine.
        self._ahead = 0  # Those of them that it has to compute.
        self._sequences = 0
        self._last_context: list[int] = []
        self._turn = asyncio.Lock()

    def hold_body(self, size: int) -> None:
        self._admission.bytes.admit(self, size)
        self._admission.bytes.hold(self, size)
        self.body_bytes = size

    def admit(self, tokens: int, reply_bytes: int = 0) -> None:
        """The last moment for a 429, so that a request is never half served."""
        pools = self._admission
        pools.tokens.admit(self, tokens)
        pools.bytes.admit(self, self.body_bytes + reply_bytes)
        pools.bytes.hold(self, self.body_bytes + reply_bytes)
        self.admitted, self._remaining = True, tokens
        self._hold_tokens()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For preparing one query, once the engine has room for it. Engines serve in order of
        arrival, so a request may have only a few passes' worth there."""
        async with self._turn:
            await self._room()
            yield

    @asynccontextmanager
    async def reading(self, context: list[int], tokens: int) -> AsyncIterator[None]:
        """While the engine reads `tokens`, which begin with `context`."""
        if not self.admitted:
            self.admit(tokens)
        self.spent.add(tokens=tokens)
        await self._room()
        new = max(tokens - _common_start(self._last_context, context), 1)
        self._last_context = context
        self._ahead += new
        self._running += tokens
        self._hold_tokens()
        try:
            yield
        finally:
            self._ahead -= new
            self._running -= tokens
            self._remaining -= tokens
            self._hold_tokens()
            self._admission.announce_progress()

    @asynccontextmanager
    async def sequence(self) -> AsyncIterator[bool]:
        """While the engine generates one text. Says whether the request has others there."""
        admission = self._admission
        async with self._turn:
            while self._sequences and admission.spare_sequences <= 0:
                await admission.progress.wait()
        admission.spare_sequences -= (further := self._sequences > 0)
        self._sequences += 1
        try:
            yield further
        finally:
            self._sequences -= 1
            admission.spare_sequences += self._sequences > 0
            admission.announce_progress()

    def generated(self, tokens: int) -> None:
        self.spent.add(tokens=tokens)
        self._remaining -= tokens
        self._hold_tokens()

    async def _room(self) -> None:
        while self._ahead >= self._admission.tokens_ahead:
            await self._admission.progress.wait()

    def _hold_tokens(self) -> None:
        self._admission.tokens.hold(self, max(self._remaining, self._running, self._sequences))


def _common_start(first: list[int], second: list[int]) -> int:
    """Found by halving, since comparing slices is far quicker than a loop over tokens."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


_current: ContextVar[RequestBudget] = ContextVar("budget")


def current_budget() -> RequestBudget:
    """The running request's budget, or a throw-away one outside a request."""
    return _current.get(None) or RequestBudget(Admission(Settings()))


def reply_part(part: T) -> T:
    """A finished part of a reply, counted, and as JSON already: it is fit only for sending. Encoded
    part by part, a large reply takes a third of the memory and never holds the GIL for long."""
    text = msgspec.json.encode(part)
    current_budget().spent.add(reply_bytes=len(text))
    return cast(T, msgspec.Raw(text))


class Pool:
    """A limit on what all requests hold together. Large ones cannot use it up for small ones."""

    def __init__(self, limit: int, contents: str, flag: str) -> None:
        self._limit = limit
        self._contents = contents
        self._flag = flag
        self._held: dict[object, int] = {}
        self.total = 0

    def admit(self, holder: object, size: int) -> None:
        """Raises unless there is room. Requests take turns at the engine, so a large one delays a
        small one only a little: each other request counts as no larger than the new one. The new
        one counts as at most half the limit, so that it does not have to find the service idle."""
        if self.total + size <= self._limit:
            return
        ahead = sum(min(held, size) for other, held in self._held.items() if other is not holder)
        if ahead + min(size, self._limit // 2) > self._limit:
            raise Overloaded(
                f"The service is full: {self.total:,} {self._contents} and this request adds "
                f"{size:,}; the limit is {self._limit:,} ({self._flag}). Retry shortly.",
                code="overloaded",
            )

    def hold(self, holder: object, size: int) -> None:
        """In place of what it held before."""
        self.total += size - self._held.pop(holder, 0)
        if size:
            self._held[holder] = size
