"""Hugging Face's `ClassLabel`: a column of indices whose names are in the file's metadata."""

from typing import Any

from scorer.tables.records import NO_LABEL

_LISTS = ("List", "LargeList", "Sequence")


def class_names(feature: Any, column: str = "") -> dict[str, list[str]]:
    """By column, with dotted names for the fields of an object. A list has its items' names."""
    if isinstance(feature, list) and feature:
        return class_names(feature[0], column)
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") == "ClassLabel":
        names = feature.get("names")
        return {column: list(map(str, names))} if isinstance(names, list) else {}
    if feature.get("_type") in _LISTS:
        return class_names(feature.get("feature"), column)
    found: dict[str, list[str]] = {}
    for name, inner in feature.items():
        found |= class_names(inner, _inside(column, name))
    return found


def with_names(value: Any, classes: dict[str, list[str]], column: str = "") -> Any:
    if isinstance(value, dict):
        return {k: with_names(inner, classes, _inside(column, k)) for k, inner in value.items()}
    if isinstance(value, list):
        named = (with_names(item, classes, column) for item in value)
        return [item for item in named if item is not NO_LABEL]
    if column not in classes or not isinstance(value, int):
        return value
    if value == -1:
        return NO_LABEL
    return classes[column][value] if value in range(len(classes[column])) else value


def _inside(column: str, field: str) -> str:
    return f"{column}.{field}" if column else field
