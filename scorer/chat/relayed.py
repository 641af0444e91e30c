"""A chat or completion that the engine answers whole, because another server does the work."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec

from scorer.cache_scope import cache_salt
from scorer.chat.completions import split_prompts
from scorer.chat.expected import count_choices
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.concurrency import off_loop
from scorer.engine.interface import Relay
from scorer.model import Model
from scorer.trace import current_trace


async def begin_relayed(
    model: Model, request: ChatRequest | CompletionRequest, max_choices: int
) -> "Relayed | None":
    """None if the engine relays nothing. Only the fields that scorer knows are passed on."""
    if not isinstance(engine := model.engine, Relay):
        return None
    model.check_name(request.model)
    prompts = await off_loop(lambda: _prompts(model, request, max_choices))
    chat = isinstance(request, ChatRequest)
    cap = getattr(request, "max_completion_tokens", None) or request.max_tokens
    most = min(model.max_tokens if cap is None else cap, model.max_tokens)
    await model.admit(lambda estimate: count_choices(estimate, request, prompts, most))
    body = await off_loop(lambda: _given(request)) | {"cache_salt": cache_salt()}
    return Relayed(engine.relay("/v1/chat/completions" if chat else "/v1/completions", body))


def _prompts(
    model: Model, request: ChatRequest | CompletionRequest, max_choices: int
) -> list[str | list[int]]:
    """For admission. Only the other server knows what its template makes of a chat."""
    if isinstance(request, CompletionRequest):
        return split_prompts(request, max_choices)
    model.check_messages(request.messages)  # Refuses an image's URL, which that server would fetch.
    return [msgspec.json.encode((request.messages, request.tools)).decode()]


def _given(value: Any) -> Any:
    """Null stands for a field's default, which not every server knows."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return {name: _given(each) for name, each in fields.items() if each is not None}
    return list(map(_given, value)) if isinstance(value, list) else value


class Relayed:
    def __init__(self, replies: AsyncGenerator[dict[str, Any], None]) -> None:
        self._replies = replies

    async def whole(self) -> Any:
        (reply,) = [reply async for reply in self.events()]
        return reply

    async def events(self) -> AsyncGenerator[Any, None]:
        usage: dict[str, Any] = {}
        with current_trace().stage("engine"):
            async with aclosing(self._replies) as replies:
                async for reply in replies:
                    usage = reply.get("usage") or usage
                    yield reply
        if total := usage.get("total_tokens"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            current_trace().count("generate", total - cached - 1, cached)
