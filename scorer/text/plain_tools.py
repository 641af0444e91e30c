"""Tools and their calls as ordinary text, for a chat template that would drop them."""

import json
from typing import Any


def describe_tools(tools: list[dict[str, Any]]) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = spell_call({"name": "NAME", "arguments": {"PARAMETER": "VALUE"}})
    return f"You can call these functions:\n{listed}\n\nTo call one, write:\n{example}"


def spell_call(function: dict[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>"
