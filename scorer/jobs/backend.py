"""Where a job's calls go."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Protocol

from scorer.client.client import SERVED_MODEL
from scorer.client.local import Address
from scorer.client.transport import AsyncTransport, Call
from scorer.errors import GUARD_FITTING, ScorerError
from scorer.protocol.api import Score, ServedModel

Outcome = Score | ScorerError
# Makes the calls side by side, and returns each one's result or `ScorerError`.
Send = Callable[[Sequence[Call[Any]]], Awaitable[list[Any]]]

IN_FLIGHT = 4  # Batches for each engine: enough that it has work while a reply travels.


class Backend(Protocol):
    served: ServedModel
    in_flight: int

    def connect(self) -> AbstractAsyncContextManager[Send]: ...


class ServiceBackend:
    """A running `scorer serve`."""

    def __init__(self, address: Address, in_flight: int = IN_FLIGHT) -> None:
        self._address = address
        self.in_flight = in_flight
        self.served = address.fetch(SERVED_MODEL)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        transport = AsyncTransport(self._address.url, self._address.api_key)
        async with transport.http:
            yield partial(send_all, transport)


async def send_all(transport: AsyncTransport, calls: Sequence[Call[Any]]) -> list[Any]:
    async def send(call: Call[Any]) -> Any:
        while True:
            try:
                return await transport.send(call)
            except ScorerError as error:
                if error.code != GUARD_FITTING:  # A job has no deadline, so it waits for any fit.
                    return error

    return await asyncio.gather(*map(send, calls))
