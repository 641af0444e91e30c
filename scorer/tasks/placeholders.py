"""`{column}` placeholders. A value is always plain text, and is never expanded again."""

import json
import re
from collections.abc import Mapping
from typing import Any

from scorer.errors import InvalidRequest, quoted
from scorer.protocol.decoding import suggestion

# Not str.format, which would read `{a.b}` and `{a:b}` as more than a column's name.
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


def split(template: str) -> tuple[list[str], list[str]]:
    """The literal stretches, and the column named between each two of them."""
    if "{" not in template and "}" not in template:  # As most of a task's thousands of labels.
        return [template], []
    stretches, columns, position = [], [], 0
    for found in _BRACES.finditer(template):
        if found[1]:
            stretches.append(template[position : found.start()])
            columns.append(found[1])
            position = found.end()
        elif len(found[0]) == 1:
            raise InvalidRequest(
                f"The task has a lone {found[0]} at {quoted(template[found.start() :], 30)}. "
                "Write {column} for a placeholder, and {{ or }} for a literal brace.",
                param="task",
            )
    stretches.append(template[position:])
    return [text.replace("{{", "{").replace("}}", "}") for text in stretches], columns


def escaped(text: str) -> str:
    """A template that gives this text."""
    return text.replace("{", "{{").replace("}", "}}")


def fill(template: str, values: Mapping[str, Any]) -> str:
    return "".join(filled_parts(template, values))


def filled_parts(template: str, values: Mapping[str, Any]) -> list[str]:
    """The template's own stretches, with a value between each two."""
    (first, *literals), columns = split(template)
    pairs = zip(columns, literals, strict=True)
    return [first, *(part for column, after in pairs for part in (text_of(values, column), after))]


def text_of(values: Mapping[str, Any], column: str) -> str:
    return as_text(value_of(values, column), column)


def value_of(values: Mapping[str, Any], column: str) -> Any:
    """A dotted name reaches into objects and lists. A field that has the whole name wins."""
    place: Any = values
    name, dot = column, "."
    while dot:
        if isinstance(place, Mapping) and name in place:
            return place[name]
        head, dot, name = name.partition(".")
        try:
            place = place[int(head) if isinstance(place, list) and head.isdecimal() else head]
        except (LookupError, TypeError, ValueError):
            near = suggestion(column, [name for name in list(values)[:200] if len(name) < 100])
            raise InvalidRequest(
                f"`input` has no `{column}`, which the task needs.{near}",
                param=f"input.{column}",
                code="missing_input",
            ) from None
    return place


def as_text(value: Any, column: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    kind = "null" if value is None else "a list" if isinstance(value, list) else "an object"
    raise InvalidRequest(
        f"`{column}` is {kind}; the task needs one text or number there.", param=f"input.{column}"
    )
