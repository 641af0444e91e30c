"""What every route passes through: access, admission, the body, the deadline and disconnects."""

import asyncio
from typing import Any

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Receive, Scope, Send

from scorer.admission import Admission
from scorer.errors import Overloaded, ScorerError, Unavailable
from scorer.server import prometheus
from scorer.server.access import Access
from scorer.server.body import ClientLeft, read_body
from scorer.server.events import end_stream_with
from scorer.settings import Settings


class Gate:
    def __init__(self, settings: Settings, access: Access, admission: Admission) -> None:
        self._settings = settings
        self._access = access
        self._admission = admission
        self._in_flight = 0
        prometheus.IN_FLIGHT.set_function(lambda: self._in_flight)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            method = scope.get("method")
            headers = Headers.from_scope(scope)
            if method != "OPTIONS" and not scope["route_handler"].opt.get("public"):
                self._access.check(headers)
            if method != "POST":
                await app(scope, receive, send)
                return
            if self._in_flight >= (limit := self._settings.max_in_flight):
                raise Overloaded(
                    f"The service is full: {self._in_flight} requests are in flight and the limit "
                    f"is {limit} (--max-in-flight). Retry shortly.",
                    code="overloaded",
                )
            self._in_flight += 1
            self._admission.begin_request()
            try:
                await self._serve(app, scope, receive, send, headers)
            finally:
                self._in_flight -= 1

        return guarded

    async def _serve(
        self, app: ASGIApp, scope: Scope, receive: Receive, send: Send, headers: Headers
    ) -> None:
        started = finished = False

        async def tracked(message: Any) -> None:
            nonlocal started, finished
            started = True
            finished = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch_client() -> None:
            await receive()  # After the body, the only message left is the disconnect.
            if not finished:
                raise ClientLeft

        failure: BaseException
        try:
            async with (
                asyncio.timeout(self._settings.request_timeout),
                asyncio.TaskGroup() as group,
            ):
                scope["state"]["body"] = await read_body(
                    receive, headers, self._settings.max_body_bytes
                )
                # Litestar lets a handler run on after its client has left. This cancels it.
                watcher = group.create_task(watch_client())
                await app(scope, receive, tracked)
                watcher.cancel()
            return
        except ExceptionGroup as failures:
            failure = failures.exceptions[0]
        except TimeoutError:
            failure = ScorerError(
                f"The request ran for its limit of {self._settings.request_timeout:g} s "
                "(--request-timeout).",
                code="timeout",
                status=504,
            )
        except asyncio.CancelledError:  # The server's drain has run out of time.
            failure = Unavailable("The service is shutting down.", code="shutting_down")
        if isinstance(failure, ClientLeft) or finished:
            return
        if not started:
            raise failure
        await end_stream_with(failure, send)
