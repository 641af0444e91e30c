"""Dotted names, such as `choices.text`, which reach into a row's objects and lists."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from scorer.tables.python_text import structure_in
from scorer.tables.records import Valueless, matches


def nested_values(cells: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the row has."""
    values = {}
    for name in names:
        with suppress(LookupError):
            values[name] = _reach(cells, name)
    return values


def _reach(cells: dict[str, Any], name: str) -> Any:
    """At each level, a field that has the whole name wins."""
    value: Any = cells
    while not isinstance(value, Valueless):
        fields = _fields(value)
        if len(found := matches(name, fields)) == 1:
            return fields[found[0]]
        head, dot, name = name.partition(".")
        if not dot or len(found := matches(head, fields)) != 1:
            raise LookupError(head)
        value = fields[found[0]]
    return value


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, str):  # A spreadsheet holds an object as text.
        try:
            value = structure_in(value, numbers_as_text=True)
        except ValueError:
            return {}
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}
