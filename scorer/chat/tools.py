"""A request's tools: the grammar that keeps their calls well typed, and reading those calls."""

import logging
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from scorer.chat.arguments import mismatch, with_types
from scorer.chat.json_schemas import check_size, checked_schema, excess, invalid_schema
from scorer.chat.loose_schemas import Detail, LooseSchema
from scorer.chat.requests import ChatRequest, Tool, ToolChoice
from scorer.engine.interface import Engine
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.protocol.messages import FunctionCall, ToolCall

log = logging.getLogger(__name__)

_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class Permitted:
    names: list[str]  # Empty if the model is to call none.
    required: bool
    single: bool


def permitted_calls(request: ChatRequest) -> Permitted:
    if request.functions:
        raise InvalidRequest(
            '`functions` is not supported. Send each in `tools`, as {"type": "function", '
            '"function": ...}.',
            param="functions",
            code="invalid_value",
        )
    offered = list(dict.fromkeys(tool.function.name for tool in request.tools or ()))
    choice, single = request.tool_choice, request.parallel_tool_calls is False
    if not isinstance(choice, ToolChoice):
        names, required = [] if choice == "none" else offered, choice == "required"
    elif choice.type == "function" and choice.function:
        names, required, single = [choice.function.name], True, True
    elif choice.type == "allowed_tools" and (allowed := choice.allowed_tools):
        names = list(dict.fromkeys(tool.function.name for tool in allowed.tools))
        required = allowed.mode == "required"
    else:
        param = f"tool_choice.{choice.type}"
        raise InvalidRequest(f"`{param}` is required.", param=param, code="missing_field")
    if required and not (names and offered):
        raise InvalidRequest(
            "`tool_choice` demands a call, but there are no `tools` to call.", param="tool_choice"
        )
    for name in names:
        if name not in offered:
            raise InvalidRequest(
                f"`tool_choice` names {quoted(name)}, which is not in `tools`.", param="tool_choice"
            )
    return Permitted(names, required, single)


class _Schema(NamedTuple):
    enforced: dict[str, Any]  # By the grammar.
    checked: dict[str, Any]  # Once the call is finished.
    strict: bool = False


class Tools:
    """The tools that the model may call. Constructing and reading are slow: use a thread."""

    def __init__(
        self, offered: list[Tool], permitted: Permitted, engine: Engine, detail: Detail
    ) -> None:
        schemas = _schemas(offered, detail)
        self._schemas = {name: schemas[name] for name in permitted.names}
        self._single, self.required = permitted.single, permitted.required
        tools = [
            {"type": "function", "function": {"name": name, "parameters": schema.enforced}}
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
                arguments = with_types(arguments, schema.enforced)
            problem = mismatch(arguments, schema.checked) if schema else "there is no such tool"
            if problem and schema and schema.strict:
                raise ScorerError(
                    f"The model's call to the strict tool {quoted(name)} does not fit its schema: "
                    f"{problem}. Ask again, or simplify the schema.",
                    code="invalid_tool_call",
                )
            if problem:
                log.warning("A call to %s does not fit its schema: %s", quoted(name), problem)
            call_id = f"call_{secrets.token_hex(12)}"
            calls.append(ToolCall(call_id, "function", FunctionCall(name, arguments)))
        return (content if calls else text), calls


def _schemas(tools: list[Tool], detail: Detail) -> dict[str, _Schema]:
    functions = [tool.function for tool in tools]
    check_size([function.parameters for function in functions if function.strict], "tools")
    too_large = bool(excess([function.parameters for function in functions]))
    schemas, first = {}, {function.name: function for function in reversed(functions)}
    for index, function in enumerate(functions):
        name, param = function.name, f"tools[{index}].function"
        if function != first[name]:
            raise InvalidRequest(f"`{param}.name` repeats {quoted(name)}.", param=f"{param}.name")
        given = {"type": "object", **(function.parameters or _NO_PARAMETERS)}
        if function.strict:
            checked = checked_schema(given, f"{param}.parameters")
            if given["type"] != "object":
                raise invalid_schema(f"{param}.parameters", 'its `type` must be "object"')
            schemas[name] = _Schema(checked, checked, strict=True)
        else:
            loose = LooseSchema(given | {"type": "object"}, too_large)
            schemas[name] = _Schema(loose.enforceable(detail), loose.checkable)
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
