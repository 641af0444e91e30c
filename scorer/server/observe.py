"""Gives each request an id, timing headers, a log line and its metrics."""

import logging
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from litestar.types import ASGIApp, Receive, Scope, Send
from prometheus_client import Counter, Gauge, Histogram

from scorer.runtime.trace import Trace, start_trace

log = logging.getLogger("scorer.request")

_SAFE_ID = re.compile(rb"[\w.:-]{1,64}")
_CLIENT_LEFT = 499
_POLLED = ("/health", "/metrics")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)

# Every label has a small, fixed set of values.
REQUESTS = Counter("scorer_requests", "Finished requests.", ["route", "status"])
LATENCY = Histogram("scorer_request_seconds", "Time a request took.", ["route"], buckets=_BUCKETS)
STAGES = Histogram(
    "scorer_stage_seconds", "Time a request spent in a stage.", ["stage"], buckets=_BUCKETS
)
IN_FLIGHT = Gauge("scorer_requests_in_flight", "Requests admitted and not yet finished.")
QUEUED_TOKENS = Gauge("scorer_queued_tokens", "Tokens of the work that is waiting or running.")
TOKENS = Counter("scorer_tokens", "Tokens computed, or found in a cache.", ["source"])
READS = Counter("scorer_reads", "Queries answered, by the path they took.", ["path"])
RELOADS = Counter("scorer_reloads", "Times that tasks and keys were read again.", ["result"])
RELOAD_FAILED = Gauge("scorer_last_reload_failed", "1 from a failed reload until a good one.")
GUARD_CHECKS = Counter("scorer_guard_checks", "A served guard's verdicts.", ["task", "flagged"])
ABSTENTIONS = Counter(
    "scorer_task_abstentions", "Answers that a served task declined.", ["task", "output", "reason"]
)
CHOICES = Counter("scorer_task_choices", "A served task's answers.", ["task", "output", "choice"])

# Reloads may bring new labels without end.
_MOST_SERIES, _LONGEST_LABEL = 1024, 100
_series: dict[str, set[tuple[str, str]]] = defaultdict(set)


def observed(app: ASGIApp, routes: Collection[str]) -> ASGIApp:
    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        trace = start_trace(given.decode() if _SAFE_ID.fullmatch(given) else secrets.token_hex(8))
        route = scope["path"] if scope["path"] in routes else "other"
        started, status, recorded = time.perf_counter(), _CLIENT_LEFT, False

        def record_once() -> None:
            nonlocal recorded
            if not recorded:
                recorded, seconds = True, time.perf_counter() - started
                record(route, status, seconds, trace)
                _log_request(route, status, seconds, trace)

        async def observed_send(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    *_headers(trace, time.perf_counter() - started),
                ]
            elif not message.get("more_body"):
                record_once()  # Whoever has the whole reply then finds it in the metrics and log.
            await send(message)

        try:
            await app(scope, receive, observed_send)
        finally:
            record_once()

    return observe


def _log_request(route: str, status: int, seconds: float, trace: Trace) -> None:
    if status != 200 or route not in _POLLED:
        fields = {
            "route": route,
            "status": status,
            "ms": round(1000 * seconds, 1),
            "computed_tokens": trace.computed_tokens,
        }
        log.info("%s %d %.1f ms, %d tokens computed", *fields.values(), extra={"fields": fields})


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


def record_reload(failed: bool) -> None:
    RELOADS.labels("failed" if failed else "ok").inc()
    RELOAD_FAILED.set(failed)


def _bounded(task: str, output: str, value: str) -> tuple[str, str, str]:
    known, series = _series[task], (output[:_LONGEST_LABEL], value[:_LONGEST_LABEL])
    if len(known) < _MOST_SERIES:
        known.add(series)
    return (task, *series) if series in known else (task, "", "")


def _record_answers(trace: Trace) -> None:
    for metric, answers in ((CHOICES, trace.choices), (ABSTENTIONS, trace.abstentions)):
        for labels in answers:
            metric.labels(*_bounded(*labels)).inc()
    for task, flagged in trace.verdicts:
        GUARD_CHECKS.labels(task, str(flagged).lower()).inc()


def record(route: str, status: int, seconds: float, trace: Trace) -> None:
    REQUESTS.labels(route, status).inc()
    LATENCY.labels(route).observe(seconds)
    if status == 200:
        _record_answers(trace)
    if trace.seconds["queue"] or trace.seconds["engine"]:  # It reached the model.
        for stage, spent in trace.seconds.items():
            STAGES.labels(stage).observe(spent)
        TOKENS.labels("computed").inc(trace.computed_tokens)
        TOKENS.labels("cached").inc(trace.cached_tokens)
        for path, count in trace.paths.items():
            READS.labels(path).inc(count)
