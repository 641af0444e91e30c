"""Gives each request an id, timing headers, a log line and its metrics."""

import logging
import re
import secrets
import time
from collections.abc import Collection
from typing import Any

from litestar.types import ASGIApp, Receive, Scope, Send

from scorer.server import prometheus
from scorer.trace import Trace, start_trace

log = logging.getLogger("scorer.request")

_SAFE_ID = re.compile(rb"[\w.:-]{1,64}")
_CLIENT_LEFT = 499
_POLLED = ("/health", "/metrics")


def observed(app: ASGIApp, routes: Collection[str]) -> ASGIApp:
    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        trace = start_trace(given.decode() if _SAFE_ID.fullmatch(given) else secrets.token_hex(8))
        route = scope["path"] if scope["path"] in routes else "other"
        started, status = time.perf_counter(), _CLIENT_LEFT

        async def with_headers(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    *_headers(trace, time.perf_counter() - started),
                ]
            await send(message)

        try:
            await app(scope, receive, with_headers)
        finally:
            seconds = time.perf_counter() - started
            prometheus.record(route, status, seconds, trace)
            if status != 200 or route not in _POLLED:
                fields = {
                    "route": route,
                    "status": status,
                    "ms": round(1000 * seconds, 1),
                    "computed_tokens": trace.computed_tokens,
                }
                log.info(
                    "%s %d %.1f ms, %d tokens computed", *fields.values(), extra={"fields": fields}
                )

    return observe


def _headers(trace: Trace, seconds: float) -> list[tuple[bytes, bytes]]:
    timings = [
        f"{name};dur={1000 * spent:.2f}"
        for name, spent in (*trace.seconds.items(), ("total", seconds))
    ]
    if trace.paths:
        timings.append(f'path;desc="{"+".join(sorted(trace.paths))}"')
    request_id = trace.request_id.encode()
    return [
        (b"x-request-id", request_id),
        (b"x-typesafe-request-id", request_id),
        (b"server-timing", ", ".join(timings).encode()),
    ]
