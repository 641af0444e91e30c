"""Refuses the JSON schemas that a grammar cannot enforce."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import jsonschema
import msgspec
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from scorer.errors import InvalidRequest, quoted

_MAX_BYTES = 2**17
_MAX_OBJECTS = 2048

# The grammar compiler would pass over these without a word.
_UNSUPPORTED = frozenset({
    "$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired",
    "dependentSchemas", "if", "multipleOf", "not", "patternProperties", "uniqueItems",
})  # fmt: skip
_UNSUPPORTED_TOGETHER = (
    *itertools.product(("pattern", "format"), ("minLength", "maxLength")),
    *itertools.product(("$ref", "allOf", "anyOf", "oneOf"), ("properties", "required", "items")),
    *itertools.combinations(("$ref", "allOf", "anyOf", "oneOf"), 2),
    ("propertyNames", "properties"),
)
_PLAIN_REFERENCE = re.compile(r"#(/[A-Za-z_$][^/~%]*)*")
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")


def invalid_schema(param: str, problem: str) -> InvalidRequest:
    return InvalidRequest(
        f"`{param}` cannot be used: {problem.rstrip('.')}.", param=param, code="invalid_schema"
    )


def check_size(value: object, param: str) -> None:
    text = msgspec.json.encode(value)
    for unit, size, limit in (
        ("bytes of JSON", len(text), _MAX_BYTES),
        ("opening braces", text.count(b"{"), _MAX_OBJECTS),
    ):
        if size > limit:
            raise invalid_schema(param, f"it has {size:,} {unit}; the limit is {limit:,}")


def checked_schema(given: dict[str, Any], param: str) -> dict[str, Any]:
    """A copy of the schema, fit for the grammar compiler."""
    check_size(given, param)
    schema: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(given))
    try:
        jsonschema.Draft202012Validator.check_schema(schema, jsonschema.FormatChecker(()))
    except jsonschema.SchemaError as error:
        raise invalid_schema(param, f"at {error.json_path[:200]}, {error.message[:200]}") from None
    except RecursionError:
        raise invalid_schema(param, "it is nested too deeply") from None
    parts = list(_subschemas(schema))
    for part in parts:
        if problem := _unsupported(part):
            raise invalid_schema(param, f"{problem} is not supported")
        _spell_out(part)
    if not _can_end(parts, _references(schema, parts, param)):
        raise invalid_schema(param, "no finite value satisfies it, as when a `$ref` never ends")
    return schema


def _spell_out(schema: dict[str, Any]) -> None:
    """The compiler writes only the items and properties that a schema describes."""
    schema.pop("$schema", None)  # One dialect, and one base for references.
    schema.pop("$id", None)
    for name in schema.get("required", ()):
        others = schema.get("additionalProperties", True)
        schema.setdefault("properties", {}).setdefault(name, others)
    if "array" in schema.get("type", ()) and "prefixItems" not in schema:
        schema.setdefault("items", True)
    if "object" in schema.get("type", ()) and "properties" not in schema:
        schema.setdefault("additionalProperties", True)


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from _subschemas(child)


def _unsupported(schema: dict[str, Any]) -> str | None:
    for keyword in sorted(_UNSUPPORTED.intersection(schema)):
        if (keyword, schema[keyword]) != ("uniqueItems", False):
            return f"`{keyword}`"
    for first, second in _UNSUPPORTED_TOGETHER:
        if first in schema and second in schema:
            return f"`{first}` beside `{second}`"
    if _LOOKAROUND.search(schema.get("pattern", "")):
        return "a `pattern` that looks ahead or behind"
    return "`allOf` with several schemas" if len(schema.get("allOf", ())) > 1 else None


def _references(root: dict[str, Any], parts: list[dict[str, Any]], param: str) -> dict[str, Any]:
    """The schema that each `$ref` names. With no other resource at hand, nothing is fetched."""
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    known, targets = set(map(id, parts)), {}
    for part in (part for part in parts if "$ref" in part):
        try:
            target = resolver.lookup(part["$ref"]).contents
        except (Unresolvable, ValueError, TypeError):  # The last two: a step into a non-object.
            target = None
        if id(target) not in known:
            raise invalid_schema(
                param,
                f"the `$ref` {quoted(part['$ref'])} names no schema inside it, and nothing is "
                "fetched",
            )
        if not _PLAIN_REFERENCE.fullmatch(part["$ref"]):
            part["$ref"] = _define(root, parts, target)
        targets[part["$ref"]] = target
    return targets


def _define(root: dict[str, Any], parts: list[dict[str, Any]], target: dict[str, Any]) -> str:
    """A plain reference to `target`: the compiler follows no array index, escape or anchor."""
    if target is root:
        return "#"
    name = f"_part{next(index for index, part in enumerate(parts) if part is target)}"
    definitions = root.setdefault("$defs", {})
    while definitions.setdefault(name, target) is not target:
        name += "_"
    return f"#/$defs/{name}"


def _can_end(parts: list[dict[str, Any]], targets: dict[str, Any]) -> bool:
    """Whether the root, `parts[0]`, and all that is referred to, have a finite value."""
    finite: set[int] = set()

    def ends(schema: Any) -> bool:
        return schema is True or id(schema) in finite

    def has_value(schema: dict[str, Any]) -> bool:
        needed = [targets[schema["$ref"]]] if "$ref" in schema else schema.get("allOf", [])
        inside = {
            "object": [schema["properties"][name] for name in schema.get("required", ())],
            "array": [*schema.get("prefixItems", ()), schema.get("items", True)][
                : int(schema.get("minItems", 0))
            ],
        }
        kinds = schema.get("type", "array" if "items" in schema else "object")
        return (
            all(map(ends, needed))
            and any(map(ends, schema.get("anyOf") or schema.get("oneOf") or [True]))
            and any(
                all(map(ends, inside.get(kind, ())))
                for kind in ([kinds] if isinstance(kinds, str) else kinds)
            )
        )

    for _ in range(64):  # Each round gets through at least one more level of references.
        known = len(finite)
        for part in reversed(parts):
            if id(part) not in finite and has_value(part):
                finite.add(id(part))
        if len(finite) == known:
            break
    return all(map(ends, [parts[0], *targets.values()]))
