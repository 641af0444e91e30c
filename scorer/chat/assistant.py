"""Turns a chat request into a generation: its prompt, its sampling and its grammar."""

import asyncio
from dataclasses import replace

import msgspec

from scorer.chat.choices import Choices
from scorer.chat.constraint import Constraint, constraint_for
from scorer.chat.json_schemas import invalid_schema
from scorer.chat.parts import Thought
from scorer.chat.requests import ChatRequest
from scorer.chat.sampling import sampling_for, token_budget
from scorer.chat.tools import Tools
from scorer.chat.turn import Turn
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.trace import current_trace


class Assistant:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._markers = model.engine.info.thought_markers
        if "</think>" in model.template.source or "</think>" in model.tokenizer.control_ids:
            self._markers = self._markers or ("<think>", "</think>")

    async def begin(self, request: ChatRequest) -> Turn:
        """Everything that can refuse the request happens here, before the model is asked."""
        engine = self._model.engine
        self._model.check_name(request.model)
        with current_trace().stage("tokenise"):
            if request.tools or request.response_format:
                turn, constraint = await asyncio.to_thread(self._prepare, request)
            else:
                size = len(msgspec.json.encode((request.messages, request.chat_template_kwargs)))
                turn, constraint = await off_loop(lambda: self._prepare(request), characters=size)
            if constraint and (objection := await engine.grammar_objection(constraint.grammar)):
                raise invalid_schema(constraint.param, objection)
        return turn

    def _prepare(self, request: ChatRequest) -> tuple[Turn, Constraint | None]:
        model, tokenizer = self._model, self._model.tokenizer
        tools = self._tools(request)
        model.check_messages(request.messages)
        variables = request.chat_template_kwargs or {}
        thinking = request.reasoning_effort not in (None, "none")
        if thinking:
            variables = {"reasoning_effort": request.reasoning_effort, **variables}
        prompt = model.template.render(
            request.messages,
            variables,
            tools=msgspec.to_builtins(request.tools) if tools else None,
            thinking=thinking,
        )
        model.refuse_if_far_too_long(prompt.text, "messages")
        ids = tokenizer.encode(prompt.text) or tokenizer.empty_context()
        model.check_token_ids(ids, "messages")

        thinking = bool(variables.get("enable_thinking", variables.get("thinking", thinking)))
        thought = None if prompt.ending else self._thought(ids, thinking)
        constraint = constraint_for(request, tools, thought, continued=bool(prompt.ending))
        sampling = replace(
            sampling_for(request, model, model.template.end_of_turn_id),
            max_tokens=token_budget(ids, "messages", *_token_limit(request), model.max_tokens),
            top_logprobs=_top_logprobs(request),
            grammar=constraint.grammar if constraint else None,
        )
        choices = Choices(model, request, [(ids, sampling)])
        return Turn(model.name, tokenizer, request, choices, thought, tools), constraint

    def _tools(self, request: ChatRequest) -> Tools | None:
        if request.tools and request.tool_choice != "none":
            return Tools(request, self._model.engine)
        if request.tool_choice not in (None, "none", "auto"):
            raise InvalidRequest(
                "`tool_choice` demands a call, but there are no `tools`.", param="tool_choice"
            )
        return None

    def _thought(self, prompt: list[int], thinking: bool) -> Thought | None:
        if self._markers is None:
            return None
        start, end = self._markers
        opened = self._model.tokenizer.show(prompt[-16:]).rstrip().endswith(start.rstrip())
        return Thought(start, end, opened) if opened or thinking else None


def _token_limit(request: ChatRequest) -> tuple[int | None, str]:
    old, new = request.max_tokens, request.max_completion_tokens
    if old and new and old != new:
        raise InvalidRequest(
            f"`max_tokens` is {old} but `max_completion_tokens` is {new}. Send one of them.",
            param="max_tokens",
        )
    return (new, "max_completion_tokens") if new else (old, "max_tokens")


def _top_logprobs(request: ChatRequest) -> int | None:
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
    return (request.top_logprobs or 0) if request.logprobs else None
