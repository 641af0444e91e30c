"""A chat's chunks as a response's events. A whole reply is that of the last event."""

import itertools
import secrets
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import UNSET, Struct, convert
from msgspec.structs import replace

from scorer.admission.budget import current_budget
from scorer.chat.cost import token_bytes
from scorer.chat.handler import ChatHandler
from scorer.chat.proxy import begin_proxied
from scorer.chat.replies import ChatTokenLogprob
from scorer.chat.responses import replies
from scorer.chat.responses.replies import FunctionCallItem, ResponseEvent, ResponseObject, Status
from scorer.chat.responses.request import (
    ResponsesRequest,
    TextFormat,
    TextOptions,
    as_chat,
    in_own_terms,
)
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.runtime.concurrency import run_in_thread


# What is read of a chunk. One from another server may leave out more than ours do.
class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(Struct):
    index: int
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # The same, from vLLM's server.
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    delta: _Delta
    logprobs: Any = None
    finish_reason: str | None = None


class _Cached(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _Cached | None = None


class _Chunk(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None


@dataclass
class _Writing:
    """The message or the thought that is under way."""

    is_thought: bool
    id: str
    texts: list[str] = field(default_factory=list)
    logprobs: list[ChatTokenLogprob] = field(default_factory=list)

    def part(self) -> Any:
        text = "".join(self.texts)
        if self.is_thought:
            return replies.ReasoningText(text)
        return replies.OutputText(text, list(self.logprobs))

    def item(self, status: Status, content: list[Any]) -> replies.OutputItem:
        kind = replies.ReasoningItem if self.is_thought else replies.MessageItem
        return kind(self.id, status, content)


class ResponseStream:
    def __init__(self, model: Model, chat: ChatHandler, asked: ResponsesRequest) -> None:
        self._model, self._chat, self._asked = model, chat, asked
        self._output: list[replies.OutputItem] = []
        self._writing: _Writing | None = None
        self._unsent: list[ChatTokenLogprob] = []  # They wait for a text to go with.
        self._calls: dict[int, FunctionCallItem] = {}
        self._thought: list[str] = []
        self._usage: _Usage | None = None
        self._status: Status = "completed"

    async def whole(self) -> ResponseObject:
        async with aclosing(self.events()) as events:
            *_, last = [event.response async for event in events if event.response]
        return last

    async def events(self) -> AsyncGenerator[ResponseEvent, None]:
        numbers = itertools.count()
        try:
            async with aclosing(self._events()) as events:
                async for event in events:
                    yield replace(event, sequence_number=next(numbers))
        except InvalidRequest as error:
            raise in_own_terms(error) from None

    async def _events(self) -> AsyncGenerator[ResponseEvent, None]:
        request = await run_in_thread(lambda: as_chat(self._asked))
        turn = await begin_proxied(self._model, request) or await self._chat.begin(request)
        response = _begun(self._asked, self._model.name)
        # These wait for the first token, so that an early failure still has its own status.
        opening = [
            ResponseEvent(f"response.{stage}", response=response)
            for stage in ("created", "in_progress")
        ]
        async with aclosing(turn.events()) as chunks:
            async for chunk in chunks:
                # Unlike a chat's stream, this one ends with all that it has sent.
                current_budget().spent.add(reply_bytes=token_bytes(request))
                for event in (*opening, *self._read(convert(chunk, _Chunk, from_attributes=True))):
                    yield event
                opening = []
        for event in self._finish():
            yield event
        response = replace(
            response,
            status=self._status,
            output=self._output,
            usage=await run_in_thread(self._counted, characters=len(self._thought) * 4),
            incomplete_details=replies.IncompleteDetails() if self._status != "completed" else None,
        )
        yield ResponseEvent(f"response.{self._status}", response=response)

    def _read(self, chunk: _Chunk) -> Iterator[ResponseEvent]:
        self._usage = chunk.usage or self._usage
        for choice in chunk.choices:
            delta = choice.delta
            self._unsent += choice.logprobs.content if choice.logprobs else ()
            if thought := delta.reasoning_content or delta.reasoning:
                self._thought.append(thought)
                yield from self._write(thought, is_thought=True)
            if delta.content:
                yield from self._write(delta.content)
            for piece in delta.tool_calls or ():
                new = FunctionCallItem(_id("fc"), "completed", piece.id or _id("call"), "", "")
                call, function = self._calls.setdefault(piece.index, new), piece.function
                call.name += function.name or "" if function else ""
                call.arguments += function.arguments or "" if function else ""
            if choice.finish_reason == "length":
                self._status = "incomplete"

    def _write(self, text: str, is_thought: bool = False) -> Iterator[ResponseEvent]:
        if not self._writing or self._writing.is_thought != is_thought:
            yield from self._close("completed")
            self._writing = _Writing(is_thought, _id("rs" if is_thought else "msg"))
            yield self._event("output_item.added", item=self._writing.item("in_progress", []))
            yield self._about_text("content_part.added", part=self._writing.part())
        self._writing.texts.append(text)
        if is_thought:
            yield self._about_text("reasoning_text.delta", delta=text)
            return
        logprobs, self._unsent = self._unsent, []
        self._writing.logprobs += logprobs
        yield self._about_text("output_text.delta", delta=text, logprobs=logprobs)

    def _close(self, status: Status) -> Iterator[ResponseEvent]:
        if not (writing := self._writing):
            return
        part = writing.part()
        kind = "reasoning_text" if writing.is_thought else "output_text"
        logprobs = getattr(part, "logprobs", UNSET)
        yield self._about_text(f"{kind}.done", text=part.text, logprobs=logprobs)
        yield self._about_text("content_part.done", part=part)
        yield from self._done(writing.item(status, [part]))

    def _finish(self) -> Iterator[ResponseEvent]:
        has_text = self._writing and not self._writing.is_thought
        # The last token has a logprob but no text, and a reply with no call has a message.
        if self._unsent if has_text else not self._calls:
            yield from self._write("")
        yield from self._close(self._status)
        for call in self._calls.values():
            try:
                msgspec.json.decode(call.arguments)
            except msgspec.DecodeError:  # Another server may send one that was cut short.
                call.status = self._status
            begun = replace(call, status="in_progress", arguments="")
            about = {"item_id": call.id}
            yield self._event("output_item.added", item=begun)
            yield self._event("function_call_arguments.delta", delta=call.arguments, **about)
            yield self._event(
                "function_call_arguments.done", name=call.name, arguments=call.arguments, **about
            )
            yield from self._done(call)

    def _done(self, item: replies.OutputItem) -> Iterator[ResponseEvent]:
        yield self._event("output_item.done", item=item)
        self._output.append(item)

    def _event(self, kind: str, **fields: Any) -> ResponseEvent:
        return ResponseEvent(f"response.{kind}", output_index=len(self._output), **fields)

    def _about_text(self, kind: str, **fields: Any) -> ResponseEvent:
        assert self._writing
        return self._event(kind, item_id=self._writing.id, content_index=0, **fields)

    def _counted(self) -> replies.ResponseUsage | None:
        if not (usage := self._usage):
            return None
        read, written = usage.prompt_tokens, usage.completion_tokens
        cached = (usage.prompt_tokens_details or _Cached()).cached_tokens or 0
        thought = min(len(self._model.tokenizer.encode("".join(self._thought))), written)
        details = replies.InputTokensDetails(cached), replies.OutputTokensDetails(thought)
        return replies.ResponseUsage(read, written, read + written, *details)


def _begun(asked: ResponsesRequest, model: str) -> ResponseObject:
    text = asked.text or TextOptions()
    return ResponseObject(
        id=_id("resp"),
        created_at=int(time.time()),
        model=model,
        instructions=asked.instructions,
        max_output_tokens=asked.max_output_tokens,
        metadata=asked.metadata or {},
        parallel_tool_calls=asked.parallel_tool_calls is not False,
        reasoning=asked.reasoning,
        temperature=1.0 if asked.temperature is None else asked.temperature,
        text=replace(text, format=text.format or TextFormat(type="text")),
        tool_choice=asked.tool_choice or "auto",
        tools=asked.tools or [],
        top_p=1.0 if asked.top_p is None else asked.top_p,
    )


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
