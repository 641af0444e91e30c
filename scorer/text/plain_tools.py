"""Tools and their calls as ordinary text, for a chat template that would drop them."""

import json
from typing import Any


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
