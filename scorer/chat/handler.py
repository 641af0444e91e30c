"""Turns a chat request into a generation: its prompt, its sampling and its grammar."""

import asyncio
from collections import deque
from dataclasses import replace
from typing import Any

import msgspec

from scorer.chat.choices import Choices
from scorer.chat.constraint import Constraint, answer_format, constraint_for
from scorer.chat.json_schemas import invalid_schema
from scorer.chat.loose_schemas import Detail
from scorer.chat.output_parser import Thought
from scorer.chat.requests import ChatRequest
from scorer.chat.sampling import sampling_for, token_budget
from scorer.chat.stream import ChatStream
from scorer.chat.tools import Tools, permitted_calls
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.runtime.cache_scope import cache_salt
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace
from scorer.text.images import plain_ids
from scorer.text.template import Prompt


class ChatHandler:
    def __init__(self, model: Model) -> None:
        self._model = model
        # An agent sends its tools on every turn, and a grammar can take seconds to fail.
        self._too_detailed: deque[int] = deque(maxlen=256)
        self._markers = model.engine.info.thought_markers
        if "</think>" in model.prompts.template.source or "</think>" in model.tokenizer.control_ids:
            self._markers = self._markers or ("<think>", "</think>")

    async def begin(self, request: ChatRequest) -> ChatStream:
        """Everything that can refuse the request happens here, before the model is asked."""
        with current_trace().stage("tokenise"):
            *finer, last = Detail if request.has_loose_schema else [Detail.FULL]
            for detail in (*finer, last):
                turn, constraint = await self._prepare_in_thread(request, detail)
                await self._model.admit(turn.choices.count_cost)
                if constraint is None:
                    break
                seen = hash((cache_salt(), constraint))
                if detail is not last and seen in self._too_detailed:
                    continue
                if not (objection := await self._model.engine.validate_grammar(constraint.grammar)):
                    break
                if detail is last:
                    raise invalid_schema(constraint.param, objection)
                self._too_detailed.append(seen)
        return turn

    async def _prepare_in_thread(
        self, request: ChatRequest, detail: Detail
    ) -> tuple[ChatStream, Constraint | None]:
        if request.tools or request.response_format or request.structured_outputs:
            return await asyncio.to_thread(self._prepare, request, detail)
        size = len(msgspec.json.encode((request.messages, request.chat_template_kwargs)))
        return await run_in_thread(lambda: self._prepare(request, detail), characters=size)

    def _prepare(
        self, request: ChatRequest, detail: Detail
    ) -> tuple[ChatStream, Constraint | None]:
        model, tokenizer = self._model, self._model.tokenizer
        tools = self._tools(request, detail)
        prompt, ids = chat_prompt(model, request, with_tools=bool(tools))
        given = request.chat_template_kwargs or {}
        thinking = bool(given.get("enable_thinking", template_variables(request)["thinking"]))
        thought = None if prompt.ending else self._thought(ids, thinking)
        wanted = answer_format(request, detail)
        constraint = constraint_for(request, wanted, tools, thought, continued=bool(prompt.ending))
        room = token_budget(ids, "messages", None, model.max_tokens)
        sampling = replace(
            sampling_for(request, model, model.prompts.template.end_of_turn_id),
            max_tokens=token_limit(request, room),
            top_logprobs=top_logprobs(request),
            grammar=constraint.grammar if constraint else None,
        )
        choices = Choices(model, request, [(ids, sampling)])
        return ChatStream(model.name, tokenizer, request, choices, thought, tools), constraint

    def _tools(self, request: ChatRequest, detail: Detail) -> Tools | None:
        if not (permitted := permitted_calls(request)).names:
            return None
        offered = request.tools or []
        loose = [tool for tool in offered if not tool.function.strict]  # These have no size limit.
        self._model.prompts.refuse_if_far_too_long(msgspec.json.encode(loose).decode(), "tools")
        return Tools(offered, permitted, self._model.engine, detail)

    def _thought(self, prompt: list[int], thinking: bool) -> Thought | None:
        if self._markers is None:
            return None
        start, end = self._markers
        opened = (
            self._model.tokenizer.show(plain_ids(prompt[-16:])).rstrip().endswith(start.rstrip())
        )
        return Thought(start, end, opened) if opened or thinking else None


def template_variables(request: ChatRequest) -> dict[str, Any]:
    """Thinking is off unless the request turns it on. Templates have two names for it."""
    thinking = request.reasoning_effort not in (None, "none")
    effort = {"reasoning_effort": request.reasoning_effort} if thinking else {}
    given = request.chat_template_kwargs or {}
    return {"enable_thinking": thinking, "thinking": thinking, **effort, **given}


def chat_prompt(model: Model, request: ChatRequest, with_tools: bool) -> tuple[Prompt, list[int]]:
    tools = msgspec.to_builtins(request.tools) if with_tools else None
    prompt = model.prompts.chat(request.messages, template_variables(request), tools)
    return prompt, model.prompts.token_ids(prompt)


def token_limit(request: ChatRequest, room: int) -> int:
    """Agents send a cap that suits any model, so it is lowered to the room that there is."""
    old, new = request.max_tokens, request.max_completion_tokens
    if old and new and old != new:
        raise InvalidRequest(
            f"`max_tokens` is {old} but `max_completion_tokens` is {new}. Send one of them.",
            param="max_tokens",
        )
    return min(new or old or room, room)


def top_logprobs(request: ChatRequest) -> int | None:
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
    return (request.top_logprobs or 0) if request.logprobs else None
