"""As much as a grammar can enforce of a schema that is not `strict`. None is ever refused."""

from enum import IntEnum
from functools import cached_property
from typing import Any

import msgspec
from jsonschema import Draft202012Validator

from scorer.chat.json_schemas import checked_schema, obstacle, subschemas, target_finder
from scorer.errors import InvalidRequest


class Detail(IntEnum):
    """How much to enforce. Only compiling shows what a grammar can do, so each is tried in turn."""

    FULL = 0
    SHAPE = 1  # No patterns, formats or bounds.
    OUTLINE = 2  # The names and types of the outermost properties.
    TYPE = 3


_BEYOND_SHAPE = (
    "pattern", "format", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "minItems", "maxItems", "minProperties", "maxProperties", "propertyNames",
)  # fmt: skip
# Checking these could take for ever, and each of the first two would change the dialect or base.
_UNCHECKED = ("$schema", "$id", "$dynamicRef", "$recursiveRef", "patternProperties")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class LooseSchema:
    """If it is `too_large`, no more than its outline is looked at."""

    def __init__(self, given: dict[str, Any], too_large: bool) -> None:
        self._given = given
        self._too_large = too_large

    @cached_property
    def checkable(self) -> dict[str, Any]:
        """All that is well formed, for checking a value afterwards."""
        try:
            return _outline(self._given, 1) if self._too_large else _well_formed(self._given)
        except RecursionError:
            return _outline(self._given, 1)

    def enforceable(self, detail: Detail) -> dict[str, Any]:
        if detail < Detail.OUTLINE and not self._too_large:
            try:
                return checked_schema(_without_obstacles(self.checkable, detail), "schema")
            except InvalidRequest:
                pass  # No finite value satisfies it.
        return _outline(self._given, 0 if detail is Detail.TYPE else 1)


def _well_formed(given: dict[str, Any]) -> dict[str, Any]:
    """Less each keyword that draft 2020-12 does not allow, such as older drafts' `items: []`."""
    schema = _copy(given)
    for error in _METASCHEMA.iter_errors(given):
        place: Any = schema
        owner, keyword = {}, ""
        for step in error.absolute_path:
            if isinstance(place, dict):
                owner, keyword = place, str(step)
                if step not in place:  # It went with an earlier error.
                    break
            place = place[step]
        owner.pop(keyword, None)
    for part in subschemas(schema):
        if "patternProperties" in part:
            part["additionalProperties"] = True
        for keyword in _UNCHECKED:
            part.pop(keyword, None)
    return _without_dangling_references(schema)


def _without_obstacles(checkable: dict[str, Any], detail: Detail) -> dict[str, Any]:
    schema = _copy(checkable)
    for part in subschemas(schema):
        if part.get("enum") == []:
            del part["enum"]
        for keyword in _BEYOND_SHAPE if detail is Detail.SHAPE else ():
            part.pop(keyword, None)
        while found := obstacle(part):
            dropped = part.pop(found.keyword)
            if found.keyword == "$ref" or _has_properties(
                [dropped, part.get("then"), part.get("else")]
            ):
                part.setdefault("additionalProperties", True)  # So that those can be written.
    return _without_dangling_references(schema)


def _has_properties(value: object) -> bool:
    text = msgspec.json.encode(value)
    return b'"properties"' in text or b'"$ref"' in text


def _without_dangling_references(schema: dict[str, Any]) -> dict[str, Any]:
    parts = list(subschemas(schema))
    target_of = target_finder(schema, parts)
    for part in parts:
        if "$ref" in part and target_of(part["$ref"]) is None:
            del part["$ref"]
    return schema


def _outline(given: Any, depth: int) -> dict[str, Any]:
    """Takes any JSON for a schema."""
    kind = given.get("type") if isinstance(given, dict) else None
    if kind not in _TYPES:
        return {}
    if kind != "object":
        return {"type": kind, "items": True} if kind == "array" else {"type": kind}
    properties, required = given.get("properties"), given.get("required")
    if not (depth and properties and isinstance(properties, dict)):
        return {"type": kind, "additionalProperties": True}
    names = set(map(str, required)) if isinstance(required, list) else set()
    return {
        "type": kind,
        "properties": {name: _outline(inner, depth - 1) for name, inner in properties.items()},
        "required": [name for name in properties if name in names],
    }


def _copy(schema: dict[str, Any]) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(schema), type=dict[str, Any])
