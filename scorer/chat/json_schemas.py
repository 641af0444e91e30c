"""Refuses the JSON schemas that a grammar cannot enforce."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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


class Obstacle(NamedTuple):
    description: str
    keyword: str  # The one to drop, so that the rest can be enforced.


def invalid_schema(param: str, problem: str) -> InvalidRequest:
    return InvalidRequest(
        f"`{param}` cannot be used: {problem.rstrip('.')}.", param=param, code="invalid_schema"
    )


def check_size(value: object, param: str) -> None:
    if problem := excess(value):
        raise invalid_schema(param, problem)


def excess(value: object) -> str | None:
    text = msgspec.json.encode(value)
    for unit, size, limit in (
        ("bytes of JSON", len(text), _MAX_BYTES),
        ("opening braces", text.count(b"{"), _MAX_OBJECTS),
    ):
        if size > limit:
            return f"it has {size:,} {unit}; the limit is {limit:,}"
    return None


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
    parts = list(subschemas(schema))
    for part in parts:
        if found := obstacle(part):
            raise invalid_schema(param, f"{found.description} is not supported")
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


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from subschemas(child)


def obstacle(schema: dict[str, Any]) -> Obstacle | None:
    for keyword in sorted(_UNSUPPORTED.intersection(schema)):
        if (keyword, schema[keyword]) != ("uniqueItems", False):
            return Obstacle(f"`{keyword}`", keyword)
    if _LOOKAROUND.search(schema.get("pattern", "")):
        return Obstacle("a `pattern` that looks ahead or behind", "pattern")
    for first, second in _UNSUPPORTED_TOGETHER:
        if first in schema and second in schema:
            lesser = first if second in ("properties", "items") else second
            return Obstacle(f"`{first}` beside `{second}`", lesser)
    several = len(schema.get("allOf", ())) > 1
    return Obstacle("`allOf` with several schemas", "allOf") if several else None


def target_finder(root: dict[str, Any], parts: list[dict[str, Any]]) -> Callable[[str], Any]:
    """Gives the part that a `$ref` names, or None. With no other resource, nothing is fetched."""
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    known = set(map(id, parts))

    def target_of(reference: str) -> Any:
        try:
            target = resolver.lookup(reference).contents
        except (Unresolvable, ValueError, TypeError):  # The last two: a step into a non-object.
            return None
        return target if id(target) in known else None

    return target_of


def _references(root: dict[str, Any], parts: list[dict[str, Any]], param: str) -> dict[str, Any]:
    """The schema that each `$ref` names."""
    target_of, targets = target_finder(root, parts), {}
    for part in (part for part in parts if "$ref" in part):
        if (target := target_of(part["$ref"])) is None:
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
