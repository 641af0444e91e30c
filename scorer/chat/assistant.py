"""Turns a chat request into a generation: its prompt, its sampling and its grammar."""

import asyncio
from typing import TYPE_CHECKING

import msgspec

from scorer.chat.choices import Choices
from scorer.chat.constraint import Constraint, constraint_for
from scorer.chat.parts import Thought
from scorer.chat.requests import ChatRequest
from scorer.chat.sampling import sampling_options, token_budget
from scorer.chat.schemas import invalid_schema
from scorer.chat.tools import Tools, parser_for
from scorer.chat.turn import Turn
from scorer.concurrency import off_loop
from scorer.engine.generation import Sampling
from scorer.engine.grammar import GrammarTrial
from scorer.engine.parsers import thought_markers
from scorer.errors import InvalidRequest
from scorer.scoring.encoding import Encoder
from scorer.trace import current_trace

if TYPE_CHECKING:
    from scorer.engine.vllm_engine import VllmEngine


class Assistant:
    def __init__(self, engine: "VllmEngine", encoder: Encoder, tool_parser: str | None) -> None:
        self._engine = engine
        self._encoder = encoder
        self._tool_parser = tool_parser or parser_for(encoder.template)
        self._trial = GrammarTrial(engine.hf_tokenizer, engine.vocab_size)
        self._markers = thought_markers(engine.connection.llm)
        if "</think>" in encoder.template.source or "</think>" in encoder.tokenizer.control_ids:
            self._markers = self._markers or ("<think>", "</think>")

    async def begin(self, request: ChatRequest) -> Turn:
        """Everything that can refuse the request happens here, before the model is asked."""
        with current_trace().stage("tokenise"):
            if request.tools or request.response_format:
                turn, constraint = await asyncio.to_thread(self._prepare, request)
            else:
                size = len(msgspec.json.encode((request.messages, request.chat_template_kwargs)))
                turn, constraint = await off_loop(size, lambda: self._prepare(request))
            if constraint and (objection := await self._trial.objection(constraint.grammar)):
                raise invalid_schema(constraint.param, objection)
        return turn

    def _prepare(self, request: ChatRequest) -> tuple[Turn, Constraint | None]:
        engine, encoder, tokenizer = self._engine, self._encoder, self._encoder.tokenizer
        tools = self._tools(request)
        encoder.check_messages(request.messages)
        variables = request.chat_template_kwargs or {}
        thinking = request.reasoning_effort not in (None, "none")
        if thinking:
            variables = {"reasoning_effort": request.reasoning_effort, **variables}
        prompt = encoder.template.render(
            request.messages,
            variables,
            tools=msgspec.to_builtins(request.tools) if tools else None,
            thinking=thinking,
        )
        encoder.refuse_if_far_too_long(prompt.text, "messages")
        ids = tokenizer.encode(prompt.text) or tokenizer.empty_context()
        encoder.check_token_ids(ids, "messages")

        thinking = bool(variables.get("enable_thinking", variables.get("thinking", thinking)))
        thought = None if prompt.ending else self._thought(ids, thinking)
        constraint = constraint_for(request, tools, thought, continued=bool(prompt.ending))
        sampling = Sampling(
            token_budget(ids, "messages", *_token_limit(request), engine.max_model_len),
            sampling_options(request, encoder, encoder.template.end_of_turn_id),
            top_logprobs=_top_logprobs(request),
            grammar=constraint.grammar if constraint else None,
        )
        choices = Choices(engine, tokenizer, request, [(ids, sampling)])
        return Turn(engine.model_name, tokenizer, request, choices, thought, tools), constraint

    def _tools(self, request: ChatRequest) -> Tools | None:
        if request.tools and request.tool_choice != "none":
            return Tools(request, self._tool_parser, self._engine.hf_tokenizer)
        if request.tool_choice not in (None, "none", "auto"):
            raise InvalidRequest(
                "`tool_choice` demands a call, but there are no `tools`.", param="tool_choice"
            )
        return None

    def _thought(self, prompt: list[int], thinking: bool) -> Thought | None:
        if self._markers is None:
            return None
        start, end = self._markers
        opened = self._encoder.tokenizer.show(prompt[-16:]).rstrip().endswith(start.rstrip())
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
