"""An interface as a table of names and their traits, and what would break a program that uses it.

A name is a path with spaces, such as `POST /v1/score request top_logprobs`. Its traits are words
such as `integer`, `default=0` and `maximum=128`. The names of schemas play no part.
"""

import json
from collections import defaultdict

REQUIRED = "required"
_UPPER_LIMITS = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_LIMITS = _UPPER_LIMITS + _LOWER_LIMITS


def table(pairs):
    merged = defaultdict(set)
    for name, traits in pairs:
        merged[name].update(traits)
    return merged


def of_schema(name, schema, definitions, *, sent):
    """`sent` is true of what a program sends, and false of what it receives."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    traits = [json.dumps(value) for value in schema.get("enum", ())]
    traits += [schema["type"]] if "type" in schema else []
    if sent:
        given = (key for key in ("default", *_LIMITS) if key in schema)
        traits += [f"{key}={json.dumps(schema[key])}" for key in given]
    yield name, traits

    for option in schema.get("anyOf", ()):
        tags = schema.get("discriminator", {}).get("mapping", {})
        tag = "".join(f" <{tag}>" for tag, to in tags.items() if to == option.get("$ref"))
        yield from of_schema(name + tag, option, definitions, sent=sent)
    for key, step in (("items", "[]"), ("additionalProperties", "{}")):
        if isinstance(schema.get(key), dict):
            yield from of_schema(f"{name} {step}", schema[key], definitions, sent=sent)
    for field, inner in schema.get("properties", {}).items():
        yield from of_schema(f"{name} {field}", inner, definitions, sent=sent)
        if field in schema.get("required", ()):
            yield f"{name} {field}", [REQUIRED if sent else "always"]
        if not sent and {"type": "null"} not in inner.get("anyOf", ()):
            yield f"{name} {field}", ["not-null"]


def of_json(name, value):
    """The keys and types of one value."""
    yield name, [] if value is None else [type(value).__name__]
    if name.endswith(" warnings"):  # Which ones appear is a result, not an interface.
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from of_json(f"{name} {key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from of_json(f"{name} []", inner)


def breaks(released, now):
    """Additions and wider limits are no break."""
    found = []
    for name, traits in released.items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        lost = (t for t in set(traits) - set(now[name]) if t != REQUIRED and not _limits([t]))
        found += [f"{name} is no longer {trait}" for trait in lost]
        before = _limits(traits)
        for key, value in _limits(now[name]).items():
            sign = 1 if key in _UPPER_LIMITS else -1
            if key not in before or sign * value < sign * before[key]:
                found.append(f"{name} has a tighter {key}")
    for name, traits in now.items():
        inside_released = name.rpartition(" ")[0] in released
        if inside_released and REQUIRED in traits and REQUIRED not in released.get(name, ()):
            found.append(f"{name} is newly required")
    return found


def _limits(traits):
    parts = (trait.partition("=") for trait in sorted(traits))
    return {key: float(value) for key, _, value in parts if key in _LIMITS}
