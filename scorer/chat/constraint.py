"""One grammar, an xgrammar structural tag, for all that a request demands of the reply."""

import json
from dataclasses import dataclass
from typing import Any

from scorer.chat.json_schemas import checked_schema
from scorer.chat.parts import Thought
from scorer.chat.requests import ChatRequest
from scorer.chat.tools import Tools, formats_in
from scorer.errors import InvalidRequest

_MAX_WHITESPACE = (
    16  # Room to indent. Without a limit, a small model may never write anything else.
)


@dataclass(frozen=True)
class Constraint:
    grammar: str
    param: str  # The field to name if the grammar does not compile.


def constraint_for(
    request: ChatRequest, tools: Tools | None, thought: Thought | None, continued: bool
) -> Constraint | None:
    answer, param = _json_format(request), "response_format"
    if continued and (answer or (tools and tools.required)):
        param = param if answer else "tool_choice"
        raise InvalidRequest(
            f"`{param}` shapes a whole reply, so it cannot continue a last assistant message.",
            param=param,
        )
    if tools:
        calls = tools.grammar(required=tools.required or answer is not None)
        if answer and not tools.required:
            if calls is None:
                raise InvalidRequest(
                    "This model's tool parser cannot be combined with `response_format`.",
                    param=param,
                )
            answer = {"type": "or", "elements": [answer, calls]}
        else:
            answer, param = calls, "tools"
    if answer is None:
        return None
    if request.ignore_eos:
        raise InvalidRequest(f"`ignore_eos` cannot be combined with `{param}`.", param="ignore_eos")
    for each in formats_in(answer):
        if each["type"] == "json_schema":
            each["max_whitespace_cnt"] = _MAX_WHITESPACE
    if thought:
        answer = {"type": "sequence", "elements": [_thought_format(thought), answer]}
    grammar = {"type": "structural_tag", "format": answer}
    return Constraint(json.dumps(grammar, ensure_ascii=False), param)


def _json_format(request: ChatRequest) -> dict[str, Any] | None:
    wanted, param = request.response_format, "response_format.json_schema"
    if wanted is None:
        return None
    if (wanted.type == "json_schema") != (wanted.json_schema is not None):
        raise InvalidRequest(
            f'`{param}` is required with the type "json_schema", and only with it.', param=param
        )
    if wanted.json_schema:
        schema = checked_schema(wanted.json_schema.schema, f"{param}.schema")
    elif wanted.type == "json_object":
        schema = {"type": "object", "additionalProperties": True}
    else:
        return None
    return {"type": "json_schema", "json_schema": schema}


def _thought_format(thought: Thought) -> dict[str, Any]:
    begin = "" if thought.opened else thought.start
    free = {"type": "tag", "begin": begin, "content": {"type": "any_text"}, "end": thought.end}
    whole = {"type": "sequence", "elements": [free, {"type": "regex", "pattern": r"\n{0,2}"}]}
    return whole if thought.opened else {"type": "optional", "content": whole}
