"""One grammar, an xgrammar structural tag, for all that a request demands of the reply."""

import json
from dataclasses import dataclass
from typing import Any

from scorer.chat.answer_format import AnswerFormat
from scorer.chat.parts import Thought
from scorer.chat.requests import GenerationRequest
from scorer.chat.tools import Tools, formats_in
from scorer.errors import InvalidRequest

# Room to indent. Without a limit, a small model may never write anything else.
_MAX_WHITESPACE = 16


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
