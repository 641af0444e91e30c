"""The request of /v1/responses, and the chat request that it stands for."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scorer.chat import requests as chat
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.protocol.messages import ContentPart, FunctionCall, Message, ToolCall
from scorer.text.template import message_text

_LOGPROBS = "message.output_text.logprobs"
_RESEND = "Send the whole conversation in `input`"
# The fields that need a server to remember something, with what to do instead.
_STATEFUL = {
    "previous_response_id": f"{_RESEND}, with each earlier reply's `output` items.",
    "conversation": f"{_RESEND}, with each earlier reply's `output` items.",
    "context_management": "Shorten `input` yourself.",
    "prompt": "Send the prompt's text in `instructions`.",
    "background": "Wait for the reply, or set `stream`.",
}
_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "refusal")
_CHATS_NAMES = {
    r"messages[\w.\[\]]*": "input",
    r"response_format(\.json_schema)?": "text.format",
    r"(tools\[\d+\])\.function": r"\1",
}


class InputItem(Struct):
    """A message, `function_call`, `function_call_output` or `reasoning`. Other fields, which
    clients echo from replies, are ignored."""

    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ContentPart] | None = None
    status: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[ContentPart] | None = None


class FunctionTool(Struct, omit_defaults=True):
    type: str
    name: chat.FunctionId | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ChosenTools(Struct, omit_defaults=True):
    """A `function` has a `name`, and `allowed_tools` have a `mode` and `tools`."""

    type: Literal["function", "allowed_tools"]
    name: str | None = None
    mode: Literal["auto", "required"] | None = None
    tools: Annotated[list[chat.FunctionName], Meta(max_length=128)] | None = None


class TextFormat(chat.ResponseSchema, kw_only=True, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]


class TextOptions(Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: TextFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class ReasoningOptions(Struct, omit_defaults=True):
    """The thought comes back whole, so a request for a `summary` is ignored."""

    effort: chat.Effort | None = None


class ResponsesRequest(chat.AssistantRequest, kw_only=True):
    """A conversation to answer. It must be sent whole, since nothing is stored."""

    input: str | Annotated[list[InputItem], Meta(min_length=1)]
    instructions: str | None = None
    max_output_tokens: chat.TokenLimit | None = None
    include: list[str] | None = None
    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None
    tools: Annotated[list[FunctionTool], Meta(max_length=128)] | None = None
    tool_choice: Literal["none", "auto", "required"] | ChosenTools | None = None
    n: Literal[1] | None = None
    # Ignored. An input that is too long is always refused, and there are no built-in tools.
    truncation: Literal["auto", "disabled"] | None = None
    max_tool_calls: int | None = None
    # Refused, unless they ask for nothing.
    previous_response_id: Any = None
    conversation: Any = None
    context_management: Any = None
    prompt: Any = None
    background: bool | None = None


def as_chat(asked: ResponsesRequest) -> chat.ChatRequest:
    for name, remedy in _STATEFUL.items():
        if getattr(asked, name):
            raise _needs_state(name, remedy)
    shared = {name: getattr(asked, name) for name in chat.AssistantRequest.__struct_fields__}
    shared.update(stream=True, stream_options=chat.StreamOptions(include_usage=True))
    return chat.ChatRequest(
        **shared,
        messages=_messages(asked),
        max_completion_tokens=asked.max_output_tokens,
        logprobs=bool(asked.top_logprobs) or _LOGPROBS in (asked.include or ()),
        reasoning_effort=asked.reasoning.effort if asked.reasoning else None,
        response_format=_format(asked.text.format) if asked.text and asked.text.format else None,
        tools=[_tool(tool, f"tools[{i}]") for i, tool in enumerate(asked.tools or ())] or None,
        tool_choice=_choice(asked.tool_choice),
    )


def in_own_terms(error: ScorerError) -> ScorerError:
    """Chat's refusal, with the names that its fields have here."""
    for theirs, ours in _CHATS_NAMES.items():
        error.message = re.sub(f"(?<=`){theirs}", ours, error.message)
        error.param = error.param and re.sub(f"^{theirs}", ours, error.param)
    return error


def _messages(asked: ResponsesRequest) -> list[Message]:
    messages = [Message("system", asked.instructions)] if asked.instructions else []
    if isinstance(asked.input, str):
        return [*messages, Message("user", asked.input)]
    for index, item in enumerate(asked.input):
        new = _message(item, f"input[{index}]")
        # One turn is several items: its thought, then its text, then its calls.
        last = messages[-1] if messages and messages[-1].role == new.role == "assistant" else None
        if len(messages) == 1 and {messages[0].role, new.role} <= {"system", "developer"}:
            # Some templates take only one of these.
            both = (message_text(each, "input") for each in (messages[0], new))
            messages[0].content = "\n\n".join(both)
        elif last and new.tool_calls:
            last.tool_calls = last.tool_calls or []
            last.tool_calls += new.tool_calls
        elif last and last.content is None and new.content is not None:
            last.content = new.content
        else:
            messages.append(new)
    is_finished = asked.input[-1].status not in ("in_progress", "incomplete")
    if messages[-1].role == "assistant" and messages[-1].content and is_finished:
        messages.append(Message("assistant", ""))  # Or chat would continue the last one.
    return messages


def _message(item: InputItem, param: str) -> Message:
    def needed(name: str) -> Any:
        return _required(getattr(item, name), f"{param}.{name}")

    match item.type or ("item_reference" if item.id and not item.role else "message"):
        case "message":
            return Message(needed("role"), _content(needed("content"), f"{param}.content"))
        case "function_call":
            call = FunctionCall(needed("name"), needed("arguments"))
            return Message("assistant", tool_calls=[ToolCall(needed("call_id"), "function", call)])
        case "function_call_output":
            output = _content(needed("output"), f"{param}.output")
            return Message("tool", output, tool_call_id=needed("call_id"))
        case "reasoning":
            thought = message_text(Message("user", _content(item.content or "", param)), param)
            return Message("assistant", reasoning_content=thought or None)
        case "item_reference":
            raise _needs_state(param, f"{_RESEND}. Clients do so if you set `store` to false.")
        case kind:
            raise _unsupported(param, kind, "messages, reasoning, and function calls and outputs")


def _content(content: str | list[ContentPart], param: str) -> str | list[ContentPart]:
    def chats(part: ContentPart, where: str) -> ContentPart:
        if part.type == "input_image":
            _required(part.image_url, f"{where}.image_url")
            return part
        if part.type not in _TEXT_PARTS:
            raise _unsupported(where, part.type, "`input_text` and `input_image`")
        return ContentPart("text", _required(part.refusal or part.text, f"{where}.text"))

    if isinstance(content, str):
        return content
    return [chats(part, f"{param}[{index}]") for index, part in enumerate(content)]


def _tool(tool: FunctionTool, param: str) -> chat.Tool:
    if tool.type != "function":
        raise _unsupported(param, tool.type, "function tools, which the client runs,")
    name = _required(tool.name, f"{param}.name")
    return chat.Tool(
        "function", chat.FunctionDefinition(name, tool.description, tool.parameters, tool.strict)
    )


def _choice(choice: Any) -> Any:
    if not isinstance(choice, ChosenTools):
        return choice
    if choice.type == "function":
        name = chat.FunctionName(_required(choice.name, "tool_choice.name"))
        return chat.ToolChoice("function", name)
    tools = [chat.NamedTool("function", t) for t in _required(choice.tools, "tool_choice.tools")]
    return chat.ToolChoice("allowed_tools", None, chat.AllowedTools(choice.mode or "auto", tools))


def _format(wanted: TextFormat) -> chat.ResponseFormat:
    if wanted.type != "json_schema":
        return chat.ResponseFormat(wanted.type)
    schema = _required(wanted.schema, "text.format.schema")
    named = chat.ResponseSchema(schema, wanted.name, wanted.description, wanted.strict)
    return chat.ResponseFormat(wanted.type, named)


def _required(value: Any, param: str) -> Any:
    if value is None:
        raise InvalidRequest(f"`{param}` is required.", param=param, code="missing_field")
    return value


def _needs_state(param: str, remedy: str) -> InvalidRequest:
    message = f"`{param}` needs stored state, and this service stores nothing. {remedy}"
    return InvalidRequest(message, param=param, code="nothing_stored")


def _unsupported(param: str, kind: str, supported: str) -> InvalidRequest:
    message = f"`{param}` has the type {quoted(kind)}. Only {supported} are supported."
    return InvalidRequest(message, param=param, code="unsupported_content")
