"""A chat or completion that the engine answers whole, because another server does the work.

Its prompt is made here, and its logprobs are spelled here, as for the built-in engine.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec

from scorer.chat.completions import DEFAULT_TOKENS, prompt_ids, split_prompts
from scorer.chat.cost import count_choices
from scorer.chat.detokenizer import Detokenizer
from scorer.chat.handler import chat_prompt, template_variables, token_limit, top_logprobs
from scorer.chat.logprobs import Speller
from scorer.chat.replies import ChatLogprobs, CompletionLogprobs
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.chat.sampling import token_budget
from scorer.chat.tools import permitted_calls
from scorer.engine.interface import Proxy, ProxyRequest
from scorer.model import Model
from scorer.runtime.cache_scope import cache_salt
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace
from scorer.text.template import message_text


async def begin_proxied(
    model: Model, request: ChatRequest | CompletionRequest
) -> "ProxiedReply | None":
    """None if the engine is no proxy. Only the fields that scorer knows are passed on."""
    if not isinstance(engine := model.engine, Proxy):
        return None
    request = msgspec.structs.replace(request, cache_salt=None)  # It goes on only with the key's.
    given = await run_in_thread(lambda: _prompts(model, request))
    cap = getattr(request, "max_completion_tokens", None) or request.max_tokens
    most = min(model.max_tokens if cap is None else cap, model.max_tokens)
    await model.admit(lambda estimate: count_choices(estimate, request, given, most))
    if isinstance(request, ChatRequest):
        proxied = await run_in_thread(partial(_chat, model, request))
    else:
        proxied = await run_in_thread(partial(_completion, model, request, given))
    return ProxiedReply(model, proxied, engine.proxy(proxied), given)


def _prompts(model: Model, request: ChatRequest | CompletionRequest) -> list[str | list[int]]:
    """For admission, which comes before the work of encoding."""
    if isinstance(request, CompletionRequest):
        return split_prompts(model, request)
    model.prompts.check_messages(
        request.messages
    )  # Refuses an image's URL, which that server would fetch.
    return [msgspec.json.encode((request.messages, request.tools)).decode()]


def _chat(model: Model, request: ChatRequest) -> ProxyRequest:
    calls, variables = permitted_calls(request), template_variables(request)
    # The server may have been given a template that the tokenizer lacks.
    ids = chat_prompt(model, request, bool(calls.names))[1] if model.prompts.template.source else []
    messages = [
        msgspec.structs.replace(message, content=message_text(message, "messages"), refusal=None)
        for message in model.prompts.template.named(request.messages, variables)
    ]
    continued = messages[-1].role == "assistant" and not messages[-1].tool_calls
    if continued and not messages[-1].content and len(messages) > 1:
        messages, continued = messages[:-1], False
    body = _given(msgspec.structs.replace(request, messages=messages, max_completion_tokens=None))
    body |= {
        "max_tokens": token_limit(request, token_budget(ids, "messages", None, model.max_tokens)),
        "chat_template_kwargs": variables,
        "continue_final_message": continued,
        "add_generation_prompt": not continued,
    }
    is_json = request.response_format and request.response_format.type != "text"
    shaped = bool(calls.names or is_json or request.structured_outputs)
    return ProxyRequest(body, [ids] if ids else [], top_logprobs(request), shaped, cache_salt())


def _completion(
    model: Model, request: CompletionRequest, given: list[str | list[int]]
) -> ProxyRequest:
    prompts, wanted = [prompt_ids(model, prompt) for prompt in given], request.max_tokens
    room = token_budget(max(prompts, key=len), "prompt", wanted, model.max_tokens)
    body = _given(msgspec.structs.replace(request, prompt=None))
    body |= {
        "prompt": prompts if len(prompts) > 1 else prompts[0],
        "max_tokens": min(room, DEFAULT_TOKENS) if wanted is None else room,
    }
    return ProxyRequest(
        body, prompts, request.logprobs, bool(request.structured_outputs), cache_salt()
    )


def _given(value: Any) -> Any:
    """Null stands for a field's default, which not every server knows."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return {name: _given(each) for name, each in fields.items() if each is not None}
    return list(map(_given, value)) if isinstance(value, list) else value


class ProxiedReply:
    def __init__(
        self,
        model: Model,
        request: ProxyRequest,
        replies: AsyncGenerator[dict[str, Any], None],
        given: list[str | list[int]],
    ) -> None:
        self._tokenizer = model.tokenizer
        self._speller = Speller(model.tokenizer)
        self._request = request
        self._replies = replies
        self._given = given
        self._detokenizers: dict[int, Detokenizer] = defaultdict(Detokenizer)
        self._offsets: dict[int, int] = {}  # Of the next token, in each choice that has begun.

    async def whole(self) -> Any:
        (reply,) = [reply async for reply in self.events()]
        return reply

    async def events(self) -> AsyncGenerator[Any, None]:
        usage: dict[str, Any] = {}
        with current_trace().stage("engine"):
            async with aclosing(self._replies) as replies:
                async for reply in replies:
                    usage = reply.get("usage") or usage
                    for choice in reply.get("choices") or ():
                        tokens = len(choice.get("logprobs") or ())
                        size = tokens * (2 + (self._request.top_logprobs or 0))
                        await run_in_thread(partial(self._spell, choice), tokens=size)
                    yield reply
        if total := usage.get("total_tokens"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            current_trace().count("generate", total - cached - 1, cached)

    def _spell(self, choice: dict[str, Any]) -> None:
        index = choice.get("index", 0)
        if index not in self._offsets:
            self._offsets[index] = self._echo(choice) if self._request.body.get("echo") else 0
        if self._request.top_logprobs is None:
            return
        detokenizer, written = self._detokenizers[index], []
        for token in choice["logprobs"]:
            detokenizer.add(token, self._tokenizer.token_bytes(token.id))
            written += detokenizer.take(last=False)
        if self._request.is_chat:
            entries = list(map(self._speller.chat_entry, written))
            choice["logprobs"] = ChatLogprobs(entries) if entries or "message" in choice else None
        else:
            choice["logprobs"] = CompletionLogprobs([], [], [], [])
            self._speller.extend(choice["logprobs"], written, self._offsets[index])
            self._offsets[index] += sum(len(each.text) for each in written)

    def _echo(self, choice: dict[str, Any]) -> int:
        """The server echoes the ids, with their BOS. Puts the text that was given in their place,
        and returns the offset of the first."""
        number = choice["index"] // self._request.body.get("n", 1)
        text, ids = self._given[number], self._request.prompts[number]
        if not isinstance(text, str):
            return 0
        if choice["text"].startswith(echoed := self._tokenizer.decode(ids)):
            choice["text"] = text + choice["text"].removeprefix(echoed)
        return len(text) - len(self._tokenizer.show(ids))
