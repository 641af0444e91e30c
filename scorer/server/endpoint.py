"""A route's description, from which both its handler and its OpenAPI entry are made."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from scorer.errors import ErrorReply, ScorerError


@dataclass(frozen=True)
class EventStream:
    """A reply sent as server-sent events, one JSON object each, and then `[DONE]`.

    A failure before the first event is an ordinary error reply. The generator is always closed.
    """

    events: AsyncGenerator[Any, None]


@dataclass(frozen=True)
class ErrorFormat:
    schema: Any
    render: Callable[[ScorerError], tuple[int, object]]  # The status and the body.


STANDARD_ERRORS = ErrorFormat(ErrorReply, lambda error: (error.status, error.reply()))


@dataclass(frozen=True)
class Endpoint:
    """With a `request` type it is a POST, handled as `handle(service, body)`; without, a GET,
    handled as `handle(service)`. The handler's docstring describes the route."""

    path: str
    handle: Callable[..., Awaitable[Any]]
    request: Any = None
    reply: Any = None  # None leaves the route out of the OpenAPI document.
    event: Any = None  # The type of each event, if the handler may return an `EventStream`.
    media_type: str = "application/json"
    public: bool = False  # Needs no API key.
    unchecked_body: bool = False  # The handler gets plain data and checks it itself.
    errors: ErrorFormat = STANDARD_ERRORS
