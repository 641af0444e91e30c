"""Error replies and event streams."""

import logging
from contextlib import aclosing
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.types import ASGIApp, Receive, Scope, Send

from scorer.errors import ScorerError, quoted
from scorer.server.endpoint import STANDARD_ERRORS, EventStream

log = logging.getLogger(__name__)

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


def error_response(request: Request[Any, Any, Any], failure: Exception) -> Response[bytes]:
    headers: dict[str, str] = {}
    if isinstance(failure, HTTPException) and failure.status_code < 500:
        where = f"{request.method} {quoted(request.scope['path'])}"
        headers |= failure.headers or {}
        failure = ScorerError(
            f"{failure.detail}: {where}. /docs lists the routes.", status=failure.status_code
        )
    handler = request.scope.get("route_handler")
    endpoint = handler.opt.get("endpoint") if handler else None
    status, body = (endpoint.errors if endpoint else STANDARD_ERRORS).render(_for_user(failure))
    headers |= _ERROR_HEADERS.get(status, {})
    return Response(
        msgspec.json.encode(body),
        status_code=status,
        media_type="application/json",
        headers=headers,
    )


def _for_user(failure: BaseException) -> ScorerError:
    if isinstance(failure, ScorerError):
        return failure
    log.error("Unexpected failure", exc_info=failure)
    return ScorerError(
        "The service failed unexpectedly. Its log has the details.", code="internal_error"
    )


def stream_response(stream: EventStream) -> ASGIApp:
    """Litestar's own stream would also cancel the generator's clean-up, which aborts the engine's
    work, and would send its 200 before the first event can fail."""

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(stream.events) as events:
            first = await anext(events)
            headers = [
                (b"content-type", b"text/event-stream; charset=utf-8"),
                (b"cache-control", b"no-cache"),
            ]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await _send_event(send, msgspec.json.encode(first))
            try:
                async for event in events:
                    await _send_event(send, msgspec.json.encode(event))
            except Exception as failure:
                await end_stream_with(failure, send)
            else:
                await _send_event(send, b"[DONE]", last=True)

    return respond


async def end_stream_with(failure: BaseException, send: Send) -> None:
    await _send_event(send, msgspec.json.encode(_for_user(failure).reply()), last=True)


async def _send_event(send: Send, data: bytes, last: bool = False) -> None:
    await send(
        {"type": "http.response.body", "body": b"data: %s\n\n" % data, "more_body": not last}
    )
