"""An upstream as an `Engine`, and as a `Relay` for all that generates."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NoReturn

from scorer.engine.interface import ModelInfo, Query, Reading
from scorer.engine.upstream.dialect import Dialect
from scorer.engine.upstream.floors import without_floors
from scorer.engine.upstream.link import Link
from scorer.engine.upstream.monitor import Monitor
from scorer.errors import InvalidRequest
from scorer.text.tokenizer import Tokenizer
from scorer.trace import current_trace


class UpstreamEngine:
    def __init__(
        self, link: Link, server: Dialect, watch: Monitor, info: ModelInfo, tokenizer: Tokenizer
    ) -> None:
        self.info = info
        self.tokenizer = tokenizer
        self._link = link
        self._server = server
        self._watch = watch

    async def read(self, query: Query) -> Reading:
        if query.taps:
            raise InvalidRequest(
                "This needs the model's hidden states, which an upstream server does not give. "
                "Run scorer without --upstream.",
                code="no_hidden_states",
            )
        with self._watch.guarding(), current_trace().stage("engine"):
            reading = await self._server.read(query)
            await self._watch.confirm()
        return reading

    async def relay(self, route: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        with self._watch.guarding():
            async with self._server.generating(body | {"model": self.info.name}) as sent:
                if not body.get("stream"):
                    whole = await self._link.post(route, sent, dict[str, Any], slow=True)
                    yield without_floors(whole)
                    return
                async with aclosing(self._link.events(route, sent)) as events:
                    async for event in events:
                        yield without_floors(event)

    def _relayed_instead(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidRequest("With --upstream, only chat and completion requests can generate.")

    generate = grammar_objection = tool_syntax = plain_tool_syntax = _relayed_instead

    def check_health(self) -> None:
        self._watch.check()

    async def stopped(self) -> str:
        """An upstream may always come back, so only a fault in the watch itself ends this."""
        await asyncio.wait([self._watch.task])
        return f"The watch on the upstream failed: {self._watch.task.exception()!r}"

    async def close(self) -> None:
        self._watch.task.cancel()
        await self._link.close()
