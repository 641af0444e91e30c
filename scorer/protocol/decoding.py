"""Strict decoding of JSON into typed structs, with errors that name the field."""

import difflib
import itertools
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from scorer.errors import InvalidRequest, quoted

T = TypeVar("T")

_AS_ARRAYS = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_OPEN = ord("[")


def parse_json(body: bytes, max_nesting: int, max_parts: int) -> Any:
    if not body.strip():
        raise InvalidRequest("The request body is empty. Send a JSON object.", code="invalid_json")
    _check_shape(body, max_nesting, max_parts)
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except RecursionError:
        raise _too_deep(max_nesting) from None
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        hint = ""
        if re.search(rb"\\u[dD][89a-fA-F]", body):
            hint = " Check for a lone surrogate escape such as \\ud800."
        message = f"The request body is not valid UTF-8 JSON: {error}.{hint}"
        raise InvalidRequest(message, code="invalid_json") from None


def _check_shape(body: bytes, max_nesting: int, max_parts: int) -> None:
    """Before decoding, which holds the GIL and can take thirty times the body's memory."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_ARRAYS, _NOT_MARKS)
    parts = marks.count(b'"') // 2
    if parts <= max_parts:
        marks = b"".join(marks.replace(b'""', b"").split(b'"')[::2])  # Those outside strings.
        parts += (opened := marks.count(b"["))
    if parts > max_parts:
        raise InvalidRequest(
            f"The JSON has at least {parts:,} strings, arrays and objects; the limit is "
            f"{max_parts:,} (--max-json-parts).",
            code="too_many_parts",
        )
    if opened > max_nesting:
        steps = (1 if mark == _OPEN else -1 for mark in marks[: 2 * opened])
        if max(itertools.accumulate(steps)) > max_nesting:
            raise _too_deep(max_nesting)


def _too_deep(limit: int) -> InvalidRequest:
    return InvalidRequest(
        f"The JSON is nested more than {limit} levels deep; the limit is {limit} (--max-nesting).",
        code="too_deep",
    )


def convert(value: Any, kind: type[T]) -> T:
    """Check plain data against `kind`. Nothing is coerced: "3" is not a number."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error), value, kind) from None


def _explain(text: str, value: Any, kind: type) -> InvalidRequest:
    # Another service's request, whichever of its fields was met first.
    for name, advice in getattr(kind, "FOREIGN_FIELDS", {}).items():
        if isinstance(value, dict) and name in value:
            message = f"Unknown field `{name}`. {advice}"
            return InvalidRequest(message, param=name, code="unknown_field")
    problem, _, place = text.rpartition(" - at `") if " - at `" in text else (text, "", "")
    path = place.rpartition("$")[2].strip(".`")
    if named := re.fullmatch(
        r"Object (contains unknown|missing required) field `(.*)`", problem, re.S
    ):
        name = named[2][:100]
        param = f"{path}.{name}" if path else name
        if named[1] == "missing required":
            return InvalidRequest(f"`{param}` is required.", param=param, code="missing_field")
        message = f"Unknown field `{param}`.{suggestion(name, _field_names(kind, path))}"
        return InvalidRequest(message, param=param, code="unknown_field")
    subject = f"`{path}`" if path else "The request"
    if (found := _scalar_at(value, path)) is not None:
        subject += f" is {found}"
    return InvalidRequest(f"{subject}: {problem[:300]}.", param=path or None, code="invalid_value")


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.75) -> str:
    """A sentence naming the known name that `name` is likely a slip for, or nothing."""
    name = name[:100].lower()
    names = {each.lower(): each for each in sorted(known)}
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=cutoff) or [
        each for each in names if name in (each.partition("_")[0], each.rpartition("_")[2])
    ]
    return f" Did you mean `{names[nearest[0]]}`?" if len(nearest) == 1 else ""


def _field_names(kind: type, path: str) -> set[str]:
    structs = _structs(msgspec.inspect.type_info(kind))
    for name in re.findall(r"[A-Za-z_]\w*", path):
        fields = [field for s in structs for field in s.fields if field.encode_name == name]
        structs = [s for field in fields for s in _structs(field.type)]
    return {field.encode_name for s in structs for field in s.fields}


def _structs(info: Any) -> list[msgspec.inspect.StructType]:
    if isinstance(info, msgspec.inspect.StructType):
        return [info]
    inner = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    return [s for part in (*inner, *getattr(info, "types", ())) if part for s in _structs(part)]


def _scalar_at(value: Any, path: str) -> str | None:
    if "..." in path:  # msgspec does not say which key of a map it means.
        return None
    try:
        for step in re.findall(r"\w+", path):
            value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    if isinstance(value, str):
        return quoted(value)
    return msgspec.json.encode(value).decode()[:60] if isinstance(value, int | float) else None
