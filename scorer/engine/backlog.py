"""Admission by tokens: how much work is waiting for the model."""

from collections.abc import Iterator
from contextlib import contextmanager

from scorer.errors import Overloaded
from scorer.trace import current_trace


class Backlog:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.tokens = 0

    @contextmanager
    def hold(self, tokens: int) -> Iterator[None]:
        """Count `tokens` as waiting. Only a request's first piece of work can be refused, so a
        batch is never half served; an idle engine takes work of any size."""
        trace = current_trace()
        if not trace.admitted and self.tokens and self.tokens + tokens > self.limit:
            raise Overloaded(
                f"The service is full: {self.tokens:,} tokens are waiting and this request adds "
                f"{tokens:,}; the limit is {self.limit:,} (--max-queued-tokens). Retry shortly.",
                code="overloaded",
            )
        trace.admitted = True
        self.tokens += tokens
        try:
            yield
        finally:
            self.tokens -= tokens
