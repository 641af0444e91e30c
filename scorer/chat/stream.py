"""The assistant's turn as OpenAI's chunks. A whole reply is those chunks put together."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import UNSET

from scorer.admission.budget import reply_part
from scorer.chat import replies
from scorer.chat.choices import Choices, Piece
from scorer.chat.logprobs import Speller
from scorer.chat.output_parser import OutputParser, Thought
from scorer.chat.replies import ChatChunk, ChatChunkChoice, ChatDelta, ChatLogprobs
from scorer.chat.requests import ChatRequest
from scorer.chat.tools import Tools
from scorer.protocol.messages import ToolCall
from scorer.runtime.concurrency import run_in_thread
from scorer.text.tokenizer import Tokenizer


class ChatStream:
    def __init__(
        self,
        model: str,
        tokenizer: Tokenizer,
        request: ChatRequest,
        choices: Choices,
        thought: Thought | None,
        tools: Tools | None,
    ) -> None:
        self._model = model
        self._entry = Speller(tokenizer).chat_entry
        self._request = request
        self.choices = choices
        self._tools = tools
        self._parts = [
            OutputParser(thought, tools.starts if tools else []) for _ in range(choices.count)
        ]
        self._id, self._created = f"chatcmpl-{secrets.token_hex(12)}", int(time.time())

    async def whole(self) -> replies.ChatCompletion:
        updates: list[list[ChatChunkChoice]] = [[] for _ in self._parts]
        async with aclosing(self.choices.pieces()) as pieces:
            async for piece in pieces:
                updates[piece.index] += await self._updates(piece)
        usage = self.choices.usage
        choices = await run_in_thread(
            lambda: [reply_part(self._joined(each)) for each in updates],
            tokens=usage.completion_tokens * (1 + (self._request.top_logprobs or 0)),
        )
        return replies.ChatCompletion(
            self._id, "chat.completion", self._created, self._model, choices, usage
        )

    async def events(self) -> AsyncGenerator[ChatChunk, None]:
        # These wait for the first token, so that an early failure still has its own status.
        roles = [ChatChunkChoice(i, ChatDelta("assistant", "")) for i in range(len(self._parts))]
        async with aclosing(self.choices.pieces()) as pieces:
            async for piece in pieces:
                for update in roles + await self._updates(piece):
                    yield self._chunk([update])
                roles = []
        if self._request.streams_usage:
            yield self._chunk([], self.choices.usage)

    def _chunk(
        self, choices: list[ChatChunkChoice], usage: replies.CompletionUsage | None = None
    ) -> ChatChunk:
        return ChatChunk(
            self._id, "chat.completion.chunk", self._created, self._model, choices, usage
        )

    async def _updates(self, piece: Piece) -> list[ChatChunkChoice]:
        parts = self._parts[piece.index]
        thought, content = parts.add(piece.text, last=piece.finish is not None)
        calls: list[ToolCall] = []
        if piece.finish and parts.calls and self._tools:
            cut_short = piece.finish == "length" or piece.stop_matched
            rest, calls = await asyncio.to_thread(self._tools.read, parts.calls, cut_short)
            content += rest
        deltas = [replies.ToolCallDelta(i, c.id, c.type, c.function) for i, c in enumerate(calls)]
        delta = ChatDelta(None, content or None, thought or None, deltas or None)
        entries = list(map(self._entry, piece.written)) if self._request.logprobs else []
        updates = []
        if content or thought or calls or entries:
            logprobs = ChatLogprobs(entries) if entries else None
            updates.append(ChatChunkChoice(piece.index, delta, logprobs))
        if piece.finish:
            called = calls and piece.finish == "stop"
            finish: replies.ChatFinish = "tool_calls" if called else piece.finish
            updates.append(ChatChunkChoice(piece.index, ChatDelta(), finish_reason=finish))
        return updates

    def _joined(self, updates: list[ChatChunkChoice]) -> replies.ChatChoice:
        deltas, last = [update.delta for update in updates], updates[-1]
        calls = [ToolCall(c.id, c.type, c.function) for d in deltas for c in d.tool_calls or ()]
        message = replies.AssistantMessage(
            "assistant",
            "".join(delta.content or "" for delta in deltas) or (None if calls else ""),
            reasoning_content="".join(d.reasoning_content or "" for d in deltas) or UNSET,
            tool_calls=calls or UNSET,
        )
        entries = [entry for u in updates if u.logprobs for entry in u.logprobs.content]
        logprobs = ChatLogprobs(entries) if self._request.logprobs else None
        assert last.finish_reason is not None
        return replies.ChatChoice(last.index, message, logprobs, last.finish_reason)
