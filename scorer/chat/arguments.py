"""A finished call's arguments against their schema, which must be well formed."""

import itertools
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

_MAX_REFERENCES_FOLLOWED = 20_000
_MATCHING_SECONDS = 1.0
_MAX_REPEATS = 10_000

_Keyword = Callable[[Any, Any, Any, Any], list[ValidationError]]


def mismatch(arguments: str, schema: dict[str, Any]) -> str | None:
    """How the arguments break the schema. Names no value, so it can be logged."""
    deadline = time.monotonic() + _MATCHING_SECONDS

    def pattern(validator: Any, rule: str, found: Any, _: Any) -> list[ValidationError]:
        fits = not isinstance(found, str) or _may_match(rule, found, deadline - time.monotonic())
        return [] if fits else [ValidationError("no match")]

    try:
        return _objection(msgspec.json.decode(arguments), schema, schema, {"pattern": pattern})
    except (msgspec.MsgspecError, RecursionError):
        return "it is not valid JSON"


def _may_match(pattern: str, text: str, seconds: float) -> bool:
    """False only if it surely does not. Python's own `re` can take for ever over a pattern."""
    counts = (max(int(count), 1) for count in regex.findall(r"\{0*(\d{1,9})", pattern))
    if seconds <= 0 or math.prod(counts) > _MAX_REPEATS:  # Compiling spells out each repeat.
        return True
    try:
        compiled = regex.compile(pattern, cache_pattern=False)
        return compiled.search(text, timeout=seconds, concurrent=True) is not None
    except (regex.error, TimeoutError):
        return True


def with_types(arguments: str, schema: dict[str, Any]) -> str:
    """Types the values of a syntax that writes them all as bare text, such as Qwen3.5's.

    vLLM's own way follows no `$ref` or `const`, and keeps the padding that the grammar allows.
    """
    values = json.loads(arguments)
    rules = dict.fromkeys(("pattern", "format"), _unpadded)
    for name, text in values.items():
        if isinstance(text, str):
            own = schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
            fitting = (each for each in _readings(text) if not _objection(each, own, schema, rules))
            values[name] = next(fitting, text)
    return json.dumps(values, ensure_ascii=False)


class _Padded(str):
    """A text with whitespace around it, which a `pattern` or `format` is taken to exclude."""


def _unpadded(validator: Any, rule: Any, found: Any, schema: Any) -> list[ValidationError]:
    return [ValidationError("padded")] if isinstance(found, _Padded) else []


def _readings(text: str) -> Iterator[Any]:
    try:
        if not isinstance(value := msgspec.json.decode(text), str):
            yield value
    except (msgspec.MsgspecError, RecursionError):
        pass
    if text != text.strip():
        yield _Padded(text)
    yield text.strip()


def _objection(
    value: Any, schema: Any, root: dict[str, Any], rules: Mapping[str, _Keyword]
) -> str | None:
    followed = itertools.count()

    def follow(*arguments: Any) -> Any:
        if next(followed) > _MAX_REFERENCES_FOLLOWED:
            raise RecursionError
        return Draft202012Validator.VALIDATORS["$ref"](*arguments)

    keywords = {"$ref": follow, **rules}
    bounded = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    try:
        # With an empty registry, no reference is ever fetched.
        validator = bounded(root, registry=Registry()).evolve(schema=schema)
        error = next(validator.iter_errors(value), None)
    except BaseException as failure:  # Too deep a recursion can surface as a Rust panic.
        # The reply is still good to send.
        return f"it could not be checked ({type(failure).__name__})"
    return None if error is None else f"it breaks `{'/'.join(map(str, error.schema_path))}`"
