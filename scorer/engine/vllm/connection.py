"""The link to vLLM's engine process: its two kinds of call, and noticing its death."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from vllm.exceptions import VLLMClientError
from vllm.inputs import tokens_input

from scorer.engine.vllm.recent import RecentPrompts
from scorer.errors import InvalidRequest, Unavailable

_HEALTH_INTERVAL = 0.1


class Connection:
    def __init__(self, llm: Any) -> None:
        self.llm = llm
        self.recent = RecentPrompts()
        self._request_ids = itertools.count()
        self._death = asyncio.create_task(self._watch())

    @property
    def alive(self) -> bool:
        return not self.llm.errored

    def check_alive(self) -> None:
        if not self.alive:
            raise _engine_dead()

    async def _watch(self) -> None:
        while self.alive:
            await asyncio.sleep(_HEALTH_INTERVAL)

    async def died(self) -> None:
        await asyncio.shield(self._death)

    async def generate(
        self, prompt: list[int], params: Any, **options: Any
    ) -> AsyncGenerator[Any, None]:
        """vLLM's outputs for one request. Closing the generator aborts the request."""
        request_id = str(next(self._request_ids))
        with self._translated_errors():
            stream = self.llm.generate(tokens_input(prompt), params, request_id, **options)
            async with aclosing(stream):
                async for output in stream:
                    yield output

    async def call_worker(self, method: str, *args: object) -> Any:
        """Run a method of `ScorerWorker` between two of vLLM's steps."""
        # vLLM leaves a call unanswered for ever if the engine dies during it.
        call = asyncio.ensure_future(self.llm.collective_rpc(method, args=args))
        try:
            await asyncio.wait((call, self._death), return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise _engine_dead()
            with self._translated_errors():
                return call.result()[0]
        finally:
            call.cancel()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except VLLMClientError as error:
            raise InvalidRequest(str(error), param=getattr(error, "parameter", None)) from None
        except Exception:
            if not self.alive:
                raise _engine_dead() from None
            raise

    def close(self) -> None:
        self._death.cancel()
        self.llm.shutdown()


def _engine_dead() -> Unavailable:
    return Unavailable("The model's engine has stopped.", code="engine_dead")
