"""The ways in which people write a row's tags: as a list, with separators, or as a flag."""

import re
from collections.abc import Collection, Container
from contextlib import suppress
from typing import Any

from scorer.datasets.gold import label_key
from scorer.tables.python_text import NoCommas, structure_in
from scorer.tables.records import loose
from scorer.tasks.placeholders import as_text

Keys = Container[int | str]  # Of tags, by `label_key`.

_SEPARATOR = re.compile(r"[;|\r\n\t；]")
# These may also be part of a tag's name, as in "Returns, refunds" and "I/O".
_COMMA = re.compile(r"[,，、]")
_WEAK = (_COMMA, re.compile(r"[,，、/+&]"), re.compile(r"\s+"))
_NOTHING = {"", "-", "–", "—", "none", "n/a", "nan", "null"}
_FLAGS = dict.fromkeys((1, "true", "t", "yes", "y", "x", "✓", "✔", "✔️", "☑", "✅"), True)
_FLAGS |= dict.fromkeys((0, "false", "f", "no", "n", "☐", *_NOTHING), False)


def flag_in(value: Any, column: str) -> bool | None:
    """For a tag that has a column of its own. None if the cell says neither."""
    if isinstance(value, list | dict):
        return None
    text = "" if value is None or value != value else as_text(value, column)
    return True if loose(text) == loose(column) else _FLAGS.get(label_key(text))


def entries_in(value: Any, column: str, known: Keys = ()) -> list[str]:
    """A list's entries, or the parts between marks that can only be separators."""
    if isinstance(value, str) and label_key(value) not in known:
        value = _structure(value.strip()) if value.lstrip()[:1] in ("[", "{") else value
        value = _SEPARATOR.split(value) if isinstance(value, str) else value
    listed = value if isinstance(value, list) else [value]
    texts = (as_text(item, column).strip() for item in listed if item is not None and item == item)
    return [text for text in texts if loose(text) not in _NOTHING or label_key(text) in known]


def tags_in(value: Any, column: str, known: Keys) -> list[str]:
    """An entry that is no known tag is split further, if that leaves only known ones."""
    return [tag for entry in entries_in(value, column, known) for tag in _split(entry, known)]


def tag_names(entries: Collection[str], is_separated: bool) -> list[str]:
    """The tags among a column's distinct entries, as they are typed. `is_separated` says that some
    cell had several entries, so that a comma is less likely to part tags."""
    if not is_separated:
        entries = [part for entry in entries for part in _parts(entry, _COMMA)]
    entries = [part for entry in entries for part in _hashtags(entry)]
    keys = set(map(label_key, entries))
    # "card payment" may be a tag beside "card" and "payment". Only a habit shows otherwise.
    spaced = sum(bool(_known_parts(entry, _WEAK[2], keys)) for entry in set(entries))
    marks = _WEAK if spaced > 1 and not is_separated else _WEAK[:2]
    return [e for e in entries if not any(_known_parts(e, mark, keys) for mark in marks)]


def joined_labels(labels: Collection[str]) -> str | None:
    """One that seems to be several tags, since its parts also occur without each other."""
    parted = {label: _parts(label, re.compile(r"[;|\r\n,，、；]")) for label in labels}
    alone = {label_key(parts[0]) for parts in parted.values() if len(parts) == 1}
    companies: dict[int | str, set[frozenset[int | str]]] = {}
    for parts in parted.values():
        for key in (keys := frozenset(map(label_key, parts))):
            companies.setdefault(key, set()).add(keys)
    for label, parts in parted.items():
        keys = frozenset(map(label_key, parts))
        if len(keys) < 2 or all(isinstance(key, int) for key in keys):  # Such as 1,5.
            continue
        if _SEPARATOR.search(label) and keys & alone:
            return label
        if keys <= alone or (keys & alone and all(len(companies[key]) > 1 for key in keys)):
            return label
    return None


def _structure(text: str) -> Any:
    """A list as JSON, Python, NumPy or PostgreSQL writes one. Anything else stays as it is."""
    if text[-1] not in "]}" or re.search(r"[\[\]{}]", re.sub(r"""(['"]).*?\1""", "", text[1:-1])):
        return text
    with suppress(ValueError):
        try:
            return structure_in(f"[{text[1:-1]}]", numbers_as_text=True)
        except NoCommas:
            return structure_in(re.sub(r"""(['"])\s+(?=['"])""", r"\1,", f"[{text[1:-1]}]"))
    return [part.strip('"') for part in _parts(text[1:-1], _COMMA)]


def _split(entry: str, known: Keys) -> list[str]:
    if label_key(entry) in known:
        return [entry]
    found = (parts for mark in _WEAK if (parts := _known_parts(entry, mark, known)))
    return next(found, None) or [t for part in _parts(entry, _COMMA) for t in _hashtags(part)]


def _known_parts(entry: str, mark: re.Pattern[str], known: Keys) -> list[str]:
    parts = _parts(entry, mark)
    return parts if len(parts) > 1 and all(label_key(part) in known for part in parts) else []


def _hashtags(entry: str) -> list[str]:
    words = entry.split()
    return words if all(word.startswith("#") for word in words) else [entry]


def _parts(text: str, mark: re.Pattern[str]) -> list[str]:
    return [part.strip() for part in mark.split(text) if part.strip()]
