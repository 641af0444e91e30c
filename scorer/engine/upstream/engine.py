"""An upstream as an `Engine`, and as a `Proxy` for all that generates."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NoReturn

from scorer.engine.interface import ModelInfo, ProxyRequest, Query, QueryResult
from scorer.engine.upstream.dialect import Dialect
from scorer.engine.upstream.generated import Generated
from scorer.engine.upstream.link import Link
from scorer.engine.upstream.monitor import Monitor
from scorer.errors import InvalidRequest
from scorer.runtime.trace import current_trace
from scorer.text.tokenizer import Tokenizer


class UpstreamEngine:
    def __init__(
        self, link: Link, server: Dialect, watch: Monitor, info: ModelInfo, tokenizer: Tokenizer
    ) -> None:
        self.info = info
        self.tokenizer = tokenizer
        self._link = link
        self._server = server
        self._watch = watch

    async def read(self, query: Query) -> QueryResult:
        if query.state_requests:
            raise InvalidRequest(
                "This needs the model's hidden states, which an upstream server does not give. "
                "Run scorer without --upstream.",
                code="no_hidden_states",
            )
        with self._watch.guarding(), current_trace().stage("engine"):
            result = await self._server.read(query)
            await self._watch.confirm()
        return result

    async def proxy(self, request: ProxyRequest) -> AsyncGenerator[dict[str, Any], None]:
        route = "/v1/chat/completions" if request.is_chat else "/v1/completions"
        generated = Generated(request, self.tokenizer, self._server.read)
        with self._watch.guarding():
            async with self._server.generating(request) as body:
                body |= {"model": self.info.name, **generated.asking()}
                if not body.get("stream"):
                    whole = await self._link.post(route, body, dict[str, Any], slow=True)
                    if self._server.repeats_prefill and body.get("continue_final_message"):
                        prefill = body["messages"][-1]["content"]
                        for message in (choice["message"] for choice in whole["choices"]):
                            message["content"] = (message["content"] or "").removeprefix(prefill)
                    yield await generated.with_tokens(whole)
                    return
                async with aclosing(self._link.events(route, body)) as events:
                    async for event in events:
                        yield await generated.with_tokens(event)

    def _proxied_instead(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidRequest("With --upstream, only chat and completion requests can generate.")

    generate = validate_grammar = tool_syntax = plain_tool_syntax = _proxied_instead

    def check_health(self) -> None:
        self._watch.check()

    async def stopped(self) -> str:
        """An upstream may always come back, so only a fault in the watch itself ends this."""
        await asyncio.wait([self._watch.task])
        return f"The watch on the upstream failed: {self._watch.task.exception()!r}"

    async def close(self) -> None:
        self._watch.task.cancel()
        await self._link.close()
