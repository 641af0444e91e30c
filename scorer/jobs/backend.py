"""Where a job's batches go."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

from scorer.api import Score
from scorer.client import AsyncClient, Client
from scorer.errors import ScorerError
from scorer.local import Address

Outcome = Score | ScorerError
Item = dict[str, Any]
# Takes items and the task as data. A row's own failure is returned; any other is raised.
Send = Callable[[list[Item], dict[str, Any] | None], Awaitable[list[Outcome]]]

IN_FLIGHT = 4  # Batches for each engine: enough that it has work while a reply travels.


class Backend(Protocol):
    model: str
    in_flight: int

    def connect(self) -> AbstractAsyncContextManager[Send]: ...


class ServiceBackend:
    """A running `scorer serve`."""

    def __init__(self, address: Address, in_flight: int = IN_FLIGHT) -> None:
        self._address = address
        self.in_flight = in_flight
        with Client(address.url, api_key=address.api_key) as client:
            self.model = client.model_name()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        async with AsyncClient(self._address.url, api_key=self._address.api_key) as client:
            yield lambda items, task: send_batch(client, items, task)


async def send_batch(
    client: AsyncClient, items: list[Item], task: dict[str, Any] | None
) -> list[Outcome]:
    """Halves a batch that is refused as a whole, until it fits or the row at fault stands alone."""
    try:
        return await client.batch(items, task=task)
    except ScorerError as error:
        one_row_can_cause = error.status in (400, 413, 504) or error.code == "internal_error"
        if len(items) == 1 and one_row_can_cause:
            return [error]
        if len(items) == 1 or not (one_row_can_cause or error.status == 429):
            raise
    half = len(items) // 2
    return await send_batch(client, items[:half], task) + await send_batch(
        client, items[half:], task
    )
