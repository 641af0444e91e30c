"""Admission by tokens: how much work is waiting for the model, whatever the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from scorer.errors import Overloaded


@dataclass
class _Request:
    admitted: bool = False


_request: ContextVar[_Request] = ContextVar("admission")


class Admission:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.tokens = 0

    def begin_request(self) -> None:
        """The work that this task and its children hold from now on is one request's."""
        _request.set(_Request())

    @contextmanager
    def hold(self, tokens: int) -> Iterator[None]:
        """Count `tokens` as waiting. Only a request's first piece of work can be refused, so a
        batch is never half served; an idle engine takes work of any size."""
        request = _request.get(_Request())
        if not request.admitted and self.tokens and self.tokens + tokens > self.limit:
            raise Overloaded(
                f"The service is full: {self.tokens:,} tokens are waiting and this request adds "
                f"{tokens:,}; the limit is {self.limit:,} (--max-queued-tokens). Retry shortly.",
                code="overloaded",
            )
        request.admitted = True
        self.tokens += tokens
        try:
            yield
        finally:
            self.tokens -= tokens
