"""Takes flagged passages out of a text."""

from collections.abc import Iterable

MARKER = "[removed: possible prompt injection]"


def redacted(text: str, passages: Iterable[tuple[int, int]]) -> str:
    """`passages` are in order, and do not overlap."""
    kept, position = [], 0
    for start, end in passages:
        kept.append(text[position:start])
        position = end
    return MARKER.join([*kept, text[position:]])
