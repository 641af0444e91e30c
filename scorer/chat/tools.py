"""A request's tools: the grammar that keeps their calls well typed, and reading those calls."""

import logging
import re
import secrets
from collections.abc import Iterator
from typing import Any

from scorer.api import FunctionCall, ToolCall
from scorer.chat.arguments import mismatch, with_types
from scorer.chat.json_schemas import check_size, checked_schema, invalid_schema
from scorer.chat.requests import ChatRequest, NamedToolChoice, Tool
from scorer.engine.interface import Engine
from scorer.errors import InvalidRequest, quoted

log = logging.getLogger(__name__)

_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


class Tools:
    """The tools that the model may call. Constructing and reading are slow: use a thread."""

    def __init__(self, request: ChatRequest, engine: Engine) -> None:
        self._schemas = _schemas(request.tools or [])
        self._single = request.parallel_tool_calls is False
        self.required = request.tool_choice not in (None, "auto")
        if isinstance(request.tool_choice, NamedToolChoice):
            name = request.tool_choice.function.name
            if name not in self._schemas:
                raise InvalidRequest(
                    f"`tool_choice` names {quoted(name)}, which is not in `tools`.",
                    param="tool_choice",
                )
            self._schemas, self._single = {name: self._schemas[name]}, True
        tools = [
            {"type": "function", "function": {"name": name, "parameters": schema}}
            for name, schema in self._schemas.items()
        ]
        own = engine.tool_syntax(tools)
        if own is None and not self.required:
            raise InvalidRequest(
                '`tool_choice` "auto" needs to know how this model writes a call, which its chat '
                "template does not show. Start the service with --tool-call-parser, or force a "
                "call.",
                param="tool_choice",
            )
        if own is None or (self.required and not own.grammar(required=True)):
            own = engine.plain_tool_syntax(tools)
        self._syntax = own
        formats = list(formats_in(self.grammar(required=False)))
        # Without a grammar to say how a call starts, any text might be one.
        self.starts: list[str] = [s for each in formats for s in each.get("triggers", ())] or [""]
        self._bare_values = any(each.get("style", "json") != "json" for each in formats)
        ends = (each["end"] for each in formats if each["type"] == "tag")
        self._ends = [text for end in ends for text in ([end] if isinstance(end, str) else end)]

    def grammar(self, required: bool) -> dict[str, Any] | None:
        grammar = self._syntax.grammar(required)
        for each in formats_in(grammar):
            if self._single and "stop_after_first" in each:
                each["stop_after_first"] = True
            if "triggers" in each:  # A call has begun with its first marker, whatever follows.
                markers = (re.sub(r"(?s)^(<[^>]+>).+", r"\1", text) for text in each["triggers"])
                each["triggers"] = list(dict.fromkeys(markers))
        return grammar

    def read(self, text: str, cut_short: bool) -> tuple[str, list[ToolCall]]:
        """The content and the finished calls in `text`. With no such call, all of it is content."""
        finished = text
        if cut_short:
            closed = (text.rfind(end) + len(end) for end in self._ends if end in text)
            finished = text[: max(closed, default=0)]
        content, found = self._syntax.calls(finished, typed=not self._bare_values)
        if not found and not cut_short and self._ends:
            log.warning("The model began a tool call that its parser cannot read")
        calls = []
        for name, arguments in found[:1] if self._single else found:
            schema = self._schemas.get(name)
            if schema and self._bare_values:
                arguments = with_types(arguments, schema)
            if problem := mismatch(arguments, schema) if schema else "there is no such tool":
                log.warning("A call to %s does not fit its schema: %s", quoted(name), problem)
            call_id = f"call_{secrets.token_hex(12)}"
            calls.append(ToolCall(call_id, "function", FunctionCall(name, arguments)))
        return (content if calls else text), calls


def _schemas(tools: list[Tool]) -> dict[str, dict[str, Any]]:
    check_size([tool.function.parameters for tool in tools], "tools")
    schemas = {}
    for index, tool in enumerate(tools):
        name, param = tool.function.name, f"tools[{index}].function"
        if name in schemas:
            raise InvalidRequest(f"`{param}.name` repeats {quoted(name)}.", param=f"{param}.name")
        given = {"type": "object", **(tool.function.parameters or _NO_PARAMETERS)}
        schemas[name] = checked_schema(given, f"{param}.parameters")
        if given["type"] != "object":
            raise invalid_schema(f"{param}.parameters", 'its `type` must be "object"')
    return schemas


def formats_in(grammar: Any) -> Iterator[dict[str, Any]]:
    """The nested formats of a structural tag, but not the users' schemas inside them."""
    if isinstance(grammar, list):
        for item in grammar:
            yield from formats_in(item)
    elif isinstance(grammar, dict):
        yield grammar
        for key in ("content", "elements", "tags"):
            yield from formats_in(grammar.get(key))
