"""What one request cost, gathered from every layer that works on it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Stage = Literal["queue", "tokenise", "engine"]
STAGES: tuple[Stage, ...] = ("queue", "tokenise", "engine")


class Trace:
    def __init__(self, request_id: str = "") -> None:
        self.request_id = request_id
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.paths: Counter[str] = Counter()
        self.computed_tokens = 0
        self.cached_tokens = 0
        # The answers of served tasks, each as the labels of its metric.
        self.choices: list[tuple[str, str, str]] = []
        self.abstentions: list[tuple[str, str, str]] = []
        self.verdicts: list[tuple[str, bool]] = []
        self._open: Counter[Stage] = Counter()
        self._since: dict[Stage, float] = {}

    @contextmanager
    def stage(self, name: Stage) -> Iterator[None]:
        """Count wall time. Items of a batch that overlap in a stage count once."""
        if not self._open[name]:
            self._since[name] = time.perf_counter()
        self._open[name] += 1
        try:
            yield
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                self.seconds[name] += time.perf_counter() - self._since[name]

    def count(self, path: str, computed: int, cached: int) -> None:
        self.paths[path] += 1
        self.computed_tokens += computed
        self.cached_tokens += cached


_current: ContextVar[Trace] = ContextVar("trace")


def start_trace(request_id: str) -> Trace:
    trace = Trace(request_id)
    _current.set(trace)
    return trace


def current_trace() -> Trace:
    """The running request's trace, or a throw-away one outside a request."""
    return _current.get(None) or Trace()
