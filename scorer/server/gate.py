"""What every route passes through: access, admission, the body, the deadline and disconnects."""

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Receive, Scope, Send

from scorer.errors import Overloaded, ScorerError, Unavailable
from scorer.runtime.cache_scope import scope_by_key, scope_by_salt
from scorer.server import observe
from scorer.server.body import ClientLeft, read_json
from scorer.server.events import end_stream_with
from scorer.server.reloading import Current

_SEND_BYTES = 2**20


class Gate:
    def __init__(self, current: Current) -> None:
        self._current = current
        self._settings = current.service.settings
        self._admission = current.service.model.admission
        self._in_flight = 0
        observe.IN_FLIGHT.set_function(lambda: self._in_flight)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            method = scope.get("method")
            headers = Headers.from_scope(scope)
            scope["state"]["service"] = self._current.service
            if method != "OPTIONS" and not scope["route_handler"].opt.get("public"):
                scope_by_key(self._current.access.check(headers))
            if method != "POST":
                await app(scope, receive, send)
                return
            self._require_place()
            try:
                with self._admission.budget():
                    await self._serve(app, scope, receive, _Reply(send), headers)
            except ScorerError as refusal:
                # Its frames hold the body, in cycles that would wait for the collector.
                traceback.clear_frames(refusal.__traceback__)
                raise
            finally:
                scope["state"].pop("json", None)

        return guarded

    def _require_place(self) -> None:
        if self._in_flight >= (limit := self._settings.max_in_flight):
            raise Overloaded(
                f"The service is full: {self._in_flight} requests are in flight and the limit "
                f"is {limit} (--max-in-flight). Retry shortly.",
                code="overloaded",
            )

    @contextmanager
    def _place(self) -> Iterator[None]:
        """Taken once the body is here, so that slow senders keep nobody out."""
        self._require_place()
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def _serve(
        self, app: ASGIApp, scope: Scope, receive: Receive, reply: "_Reply", headers: Headers
    ) -> None:
        async def watch_client() -> None:
            await receive()  # After the body, the only message left is the disconnect.
            if not reply.finished:
                raise ClientLeft

        failure: BaseException
        try:
            async with (
                asyncio.timeout(self._settings.request_timeout),
                asyncio.TaskGroup() as group,
            ):
                state = scope["state"]
                state["json"] = await read_json(receive, headers, self._settings)
                scope_by_salt(isinstance(state["json"], dict) and state["json"].get("cache_salt"))
                # Litestar lets a handler run on after its client has left. This cancels it.
                watcher = group.create_task(watch_client())
                with self._place():
                    await app(scope, receive, reply.send)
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
        if isinstance(failure, ClientLeft) or reply.finished:
            return
        if not reply.started:
            raise failure
        await end_stream_with(failure, scope, reply.send)


class _Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False
        self.finished = False  # Nothing may be added to it.

    async def send(self, message: Any) -> None:
        self.started = True
        self.finished = message["type"] == "http.response.body" and not message.get("more_body")
        body, start = message.get("body", b""), 0
        # In parts, so that a reply which its client does not read goes on counting as held.
        while len(body) - start > _SEND_BYTES:
            part = body[start : (start := start + _SEND_BYTES)]
            await self._send(message | {"body": part, "more_body": True})
        await self._send(message | {"body": body[start:]} if start else message)
