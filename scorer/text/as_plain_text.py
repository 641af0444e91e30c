"""Writes tools, calls and speakers' names as ordinary text, for a template that would drop them."""

import json
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from scorer.protocol.messages import Message


def describe_tools(tools: list[dict[str, Any]]) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = spell_call({"name": "NAME", "arguments": {"PARAMETER": "VALUE"}})
    return f"You can call these functions:\n{listed}\n\nTo call one, write:\n{example}"


def spell_call(function: dict[str, Any]) -> str:
    """Malformed arguments are a string, and appear as the model wrote them."""
    name, arguments = json.dumps(function["name"], ensure_ascii=False), function["arguments"]
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'


def with_names_written(messages: list[Message], dropped: Collection[int]) -> list[Message]:
    """`dropped` holds the indices of those whose `name` the model would not see. Each content is
    one text."""
    called = {call.id: call.function.name for m in messages for call in m.tool_calls or ()}
    # Agent frameworks put one name on every reply, and the model would copy a prefix from those.
    assistants = {message.name for message in messages if message.role == "assistant"}
    sole_assistant = len(assistants) == 1 and messages[0].role != "assistant"
    written, introduction = list(messages), ""
    for index in dropped:
        message = messages[index]
        if message.role == "assistant" and sole_assistant:
            introduction = f"The assistant's name is {message.name}."
        elif called.get(message.tool_call_id or "") != message.name:  # Else its call names it.
            written[index] = _prefixed(message, f"{message.name}:", " ")
    if introduction:
        written[0] = _prefixed(written[0], introduction, "\n\n")
    return written


def _prefixed(message: Message, prefix: str, gap: str) -> Message:
    return replace(message, content=gap.join(filter(None, (prefix, str(message.content)))))
