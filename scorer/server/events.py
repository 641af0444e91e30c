"""Replies sent as server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

import msgspec
from litestar import Response
from litestar.types import Receive, Scope, Send

from scorer.chat.responses.replies import ResponseErrorEvent
from scorer.errors import for_user

T = TypeVar("T")


class EventStream(Response[T]):
    """One JSON object for each event, named for its `type` if it has one, and then `[DONE]`. The
    generator is always closed.

    Litestar's own stream would also cancel the generator's clean-up, which aborts the engine's
    work, and would send its 200 before the first event can fail.
    """

    def __init__(self, events: AsyncGenerator[T, None]) -> None:
        self._events = events

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._respond

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events) as events:
            first = await anext(events)
            headers = [
                (b"content-type", b"text/event-stream; charset=utf-8"),
                (b"cache-control", b"no-cache"),
            ]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await _send_event(send, first)
            try:
                async for event in events:
                    await _send_event(send, event)
            except Exception as failure:
                await end_stream_with(failure, scope, send)
            else:
                await _send_event(send, msgspec.Raw(b"[DONE]"), last=True)


async def end_stream_with(failure: BaseException, scope: Scope, send: Send) -> None:
    reply = for_user(failure).reply()
    is_typed = scope["path"].rstrip("/") == "/v1/responses"
    await _send_event(send, ResponseErrorEvent.of(reply.error) if is_typed else reply, last=True)


async def _send_event(send: Send, event: object, last: bool = False) -> None:
    name = f"event: {event.type}\n".encode() if hasattr(event, "type") else b""
    body = b"%sdata: %s\n\n" % (name, msgspec.json.encode(event))
    await send({"type": "http.response.body", "body": body, "more_body": not last})
