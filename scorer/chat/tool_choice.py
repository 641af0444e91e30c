"""Which of a request's tools the model may call, and whether it must."""

from dataclasses import dataclass

from scorer.chat.requests import ChatRequest, ToolChoice
from scorer.errors import InvalidRequest, quoted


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
