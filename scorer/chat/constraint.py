"""One grammar, an xgrammar structural tag, for all that a request demands of the reply."""

import json
from dataclasses import dataclass
from typing import Any

from scorer.chat.json_schemas import check_size, checked_schema, excess
from scorer.chat.loose_schemas import Detail, LooseSchema
from scorer.chat.output_parser import Thought
from scorer.chat.requests import ChatRequest, GenerationRequest, ResponseFormat, StructuredOutputs
from scorer.chat.tools import Tools, formats_in
from scorer.errors import InvalidRequest

# Room to indent. Without a limit, a small model may never write anything else.
_MAX_WHITESPACE = 16


@dataclass(frozen=True)
class AnswerFormat:
    format: dict[str, Any]
    param: str


@dataclass(frozen=True)
class Constraint:
    grammar: str
    param: str  # The field to name if the grammar does not compile.


def constraint_for(
    request: GenerationRequest,
    wanted: AnswerFormat | None,
    tools: Tools | None = None,
    thought: Thought | None = None,
    continued: bool = False,
) -> Constraint | None:
    answer, param = (wanted.format, wanted.param) if wanted else (None, "tools")
    if continued and (param == "response_format" or (tools and tools.required)):
        param = param if param == "response_format" else "tool_choice"
        raise InvalidRequest(
            f"`{param}` shapes a whole reply, so it cannot continue a last assistant message.",
            param=param,
        )
    if tools:
        calls = tools.grammar(required=tools.required or answer is not None)
        if answer and not tools.required:
            if calls is None:
                raise InvalidRequest(
                    f"This model's tool parser cannot be combined with `{param}`.", param=param
                )
            answer = {"type": "or", "elements": [answer, calls]}
        else:
            answer, param = calls, "tools"
    if answer is None:
        return None
    for other in ("ignore_eos", "allowed_token_ids"):  # Either could leave no token to write.
        if getattr(request, other):
            raise InvalidRequest(f"`{other}` cannot be combined with `{param}`.", param=other)
    for each in formats_in(answer):
        if each["type"] == "json_schema":
            each["max_whitespace_cnt"] = _MAX_WHITESPACE
    if thought:
        answer = {"type": "sequence", "elements": [_thought_format(thought), answer]}
    grammar = {"type": "structural_tag", "format": answer}
    return Constraint(json.dumps(grammar, ensure_ascii=False), param)


def _thought_format(thought: Thought) -> dict[str, Any]:
    begin = "" if thought.opened else thought.start
    free = {"type": "tag", "begin": begin, "content": {"type": "any_text"}, "end": thought.end}
    whole = {"type": "sequence", "elements": [free, {"type": "regex", "pattern": r"\n{0,2}"}]}
    return whole if thought.opened else {"type": "optional", "content": whole}


def answer_format(request: GenerationRequest, detail: Detail = Detail.FULL) -> AnswerFormat | None:
    wanted = request.response_format if isinstance(request, ChatRequest) else None
    schema = _response_schema(wanted, detail) if wanted else None
    if request.structured_outputs is None:
        return None if schema is None else AnswerFormat(_json(schema), "response_format")
    param = "structured_outputs"
    if schema is not None:
        raise InvalidRequest(f"Send only one of `response_format` and `{param}`.", param=param)
    return AnswerFormat(_structured(request.structured_outputs, param), param)


def _response_schema(wanted: ResponseFormat, detail: Detail) -> dict[str, Any] | None:
    named, param = wanted.json_schema, "response_format.json_schema"
    if (wanted.type == "json_schema") != (named is not None):
        raise InvalidRequest(
            f'`{param}` is required with the type "json_schema", and only with it.', param=param
        )
    if named is None or named.schema is None:
        return None if wanted.type == "text" else _any_object()
    if named.strict is False:
        return LooseSchema(named.schema, bool(excess(named.schema))).enforceable(detail)
    return checked_schema(named.schema, f"{param}.schema")


def _structured(wanted: StructuredOutputs, param: str) -> dict[str, Any]:
    given = (wanted.choice, wanted.regex, wanted.json, wanted.json_object or None)
    if sum(each is not None for each in given) != 1:
        raise InvalidRequest(
            f"`{param}` needs exactly one of `choice`, `regex`, `json` and `json_object`.",
            param=param,
        )
    check_size(wanted, param)
    if wanted.choice is not None:
        texts = [{"type": "const_string", "value": text} for text in dict.fromkeys(wanted.choice)]
        return {"type": "or", "elements": texts}
    if wanted.regex is not None:
        return {"type": "regex", "pattern": wanted.regex}
    schema = _any_object() if wanted.json is None else checked_schema(wanted.json, f"{param}.json")
    return _json(schema)


def _any_object() -> dict[str, Any]:
    return {"type": "object", "additionalProperties": True}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": schema}
