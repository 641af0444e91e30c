"""A finished call's arguments against their schema, which `checked_schema` has passed."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

_MAX_REFERENCES_FOLLOWED = 20_000


def mismatch(arguments: str, schema: dict[str, Any]) -> str | None:
    """How the arguments break the schema. Names no value, so it can be logged."""
    try:
        return _objection(msgspec.json.decode(arguments), schema, schema)
    except (msgspec.MsgspecError, RecursionError):
        return "it is not valid JSON"


def with_types(arguments: str, schema: dict[str, Any]) -> str:
    """Types the values of a syntax that writes them all as bare text, such as Qwen3.5's.

    vLLM's own way follows no `$ref` or `const`, and keeps the padding that the grammar allows.
    """
    values = json.loads(arguments)
    for name, text in values.items():
        if isinstance(text, str):
            own = schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
            fitting = (each for each in _readings(text) if not _objection(each, own, schema))
            values[name] = next(fitting, text)
    return json.dumps(values, ensure_ascii=False)


class _Padded(str):
    """A text with whitespace around it, which a `pattern` or `format` is taken to exclude."""


def _readings(text: str) -> Iterator[Any]:
    try:
        if not isinstance(value := msgspec.json.decode(text), str):
            yield value
    except (msgspec.MsgspecError, RecursionError):
        pass
    if text != text.strip():
        yield _Padded(text)
    yield text.strip()


def _objection(value: Any, schema: Any, root: dict[str, Any]) -> str | None:
    followed = itertools.count()

    def follow(*arguments: Any) -> Any:
        if next(followed) > _MAX_REFERENCES_FOLLOWED:
            raise RecursionError
        return Draft202012Validator.VALIDATORS["$ref"](*arguments)

    def unpadded(validator: Any, rule: Any, found: Any, schema: Any) -> list[ValidationError]:
        # Matching is left to the grammar: Python can take for ever over a pattern.
        return [ValidationError("padded")] if isinstance(found, _Padded) else []

    keywords = {"$ref": follow, "pattern": unpadded, "format": unpadded}
    bounded = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    try:
        # With an empty registry, no reference is ever fetched.
        validator = bounded(root, registry=Registry()).evolve(schema=schema)
        error = next(validator.iter_errors(value), None)
    except Exception as failure:  # The reply is still good to send.
        return f"it could not be checked ({type(failure).__name__})"
    return None if error is None else f"it breaks `{'/'.join(map(str, error.schema_path))}`"
