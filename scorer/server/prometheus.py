"""scorer's Prometheus metrics. Every label has a small, fixed set of values."""

from prometheus_client import Counter, Gauge, Histogram

from scorer.trace import Trace

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)

REQUESTS = Counter("scorer_requests", "Finished requests.", ["route", "status"])
LATENCY = Histogram("scorer_request_seconds", "Time a request took.", ["route"], buckets=_BUCKETS)
STAGES = Histogram(
    "scorer_stage_seconds", "Time a request spent in a stage.", ["stage"], buckets=_BUCKETS
)
IN_FLIGHT = Gauge("scorer_requests_in_flight", "Requests admitted and not yet finished.")
QUEUED_TOKENS = Gauge("scorer_queued_tokens", "Tokens of the work that is waiting or running.")
TOKENS = Counter("scorer_tokens", "Tokens computed, or found in a cache.", ["source"])
READS = Counter("scorer_reads", "Queries answered, by the path they took.", ["path"])


def record(route: str, status: int, seconds: float, trace: Trace) -> None:
    REQUESTS.labels(route, status).inc()
    LATENCY.labels(route).observe(seconds)
    if trace.seconds["queue"] or trace.seconds["engine"]:  # It reached the model.
        for stage, spent in trace.seconds.items():
            STAGES.labels(stage).observe(spent)
        TOKENS.labels("computed").inc(trace.computed_tokens)
        TOKENS.labels("cached").inc(trace.cached_tokens)
        for path, count in trace.paths.items():
            READS.labels(path).inc(count)
