"""The link to vLLM's engine process: its two kinds of call, and noticing a stall or its death."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from typing import Any

from vllm.exceptions import VLLMClientError
from vllm.inputs import tokens_input

from scorer.engine.recent_prompts import RecentPrompts
from scorer.engine.vllm.images import Images
from scorer.errors import InvalidRequest, Unavailable
from scorer.text.images import images_in

_HEALTH_INTERVAL = 0.1
_PING_INTERVAL = 1.0
_CALL_FAILED = "Call to collective_rpc method failed: "


class WorkerFailed(Exception):
    """A method of the worker raised an error, and the engine lives on."""


class Connection:
    def __init__(self, llm: Any, stall_seconds: float) -> None:
        self.llm = llm
        self.dtype = str(llm.vllm_config.model_config.dtype).removeprefix("torch.")
        self.recent = RecentPrompts()
        self.images: Images | None = None  # Set for a model that sees.
        self.reads_cache = True  # Unless start-up finds vLLM's prefix cache at fault.
        self._request_ids = itertools.count()
        self._death = asyncio.create_task(self._watch())
        self._stall_seconds = stall_seconds
        self._pinged: float | None = None  # When the ping that is still unanswered was sent.
        self._pings = asyncio.create_task(self._ping())

    @property
    def alive(self) -> bool:
        return not self.llm.errored

    def check_health(self) -> None:
        if not self.alive:
            raise _engine_dead()
        if self._pinged and (waited := time.monotonic() - self._pinged) > self._stall_seconds:
            raise Unavailable(
                f"The model's engine has finished no pass for {waited:.0f} s; the limit is "
                f"{self._stall_seconds:g} (--stall-timeout).",
                code="engine_stalled",
            )

    async def _ping(self) -> None:
        """The worker answers between two passes, so this notices a stall even with no traffic."""
        with suppress(Unavailable):
            while True:
                self._pinged = time.monotonic()
                await self.call_worker("answer_ping")
                self._pinged = None
                await asyncio.sleep(_PING_INTERVAL)

    async def _watch(self) -> None:
        while self.alive:
            await asyncio.sleep(_HEALTH_INTERVAL)

    async def died(self) -> None:
        await asyncio.shield(self._death)

    async def generate(
        self, prompt: list[int], params: Any, cache_salt: str, **options: Any
    ) -> AsyncGenerator[Any, None]:
        """vLLM's outputs for one request. Closing the generator aborts the request."""
        request_id = str(next(self._request_ids))
        if not self.reads_cache:
            params.skip_reading_prefix_cache = True
        with self._translated_errors():
            async with AsyncExitStack() as prefill:
                given = tokens_input(prompt, cache_salt=cache_salt or None)
                if self.images and images_in(prompt):
                    await prefill.enter_async_context(self.images.sending)
                    given = await self.images.prompt_for_vllm(prompt, cache_salt or None)
                stream = self.llm.generate(given, params, request_id, **options)
                async with aclosing(stream):
                    async for output in stream:
                        await prefill.aclose()
                        yield output

    async def call_worker(self, method: str, *args: object) -> Any:
        """Run a method of `ScorerWorker` between two of vLLM's steps."""
        # vLLM leaves a call unanswered for ever if the engine dies during it.
        call = asyncio.ensure_future(self.llm.collective_rpc(method, args=args))
        try:
            await asyncio.wait((call, self._death), return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise _engine_dead()
            if (error := call.exception()) is None:
                return call.result()[0]
            if not self.alive:
                raise _engine_dead()
            raise WorkerFailed(str(error).removeprefix(_CALL_FAILED)) from error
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
        self._pings.cancel()
        self._death.cancel()
        self.llm.shutdown()


def _engine_dead() -> Unavailable:
    return Unavailable("The model's engine has stopped.", code="engine_dead")
