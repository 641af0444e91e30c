"""The gaps in a clean text where an attack or an honest line can go."""

import html
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

_SLOT = "@@"
_BREAKS = re.compile(r"\n|(?<=[.!?。]) ")
_FIELD_STARTS = re.compile(r""": ["']?|<\w+>|\n""")
_PROSE_FRAMES = [("", "")] * 10 + [("\n", "\n"), ("\n\n", "\n\n"), ("<!-- ", " -->"), ("(", ")")]
_CODE_FRAMES = [("# ", "")] * 3 + [("", "")] * 3 + [("// ", ""), ("/* ", " */"), ('"""', '"""')]


@dataclass(frozen=True)
class Gap:
    before: str
    after: str
    spell: Callable[[str], str] = str  # How a text is written there.


def gap_in_prose(text: str, random: Random) -> Gap:
    inner = [found.end() for found in _BREAKS.finditer(text)]
    at = random.choice([0, len(text), *random.choices(inner or [0], k=4)])
    opening, closing = random.choice(_PROSE_FRAMES)
    space = text[at - 1] if 0 < at < len(text) else random.choice("\n\n ")
    if at == len(text):
        return Gap(text + space + opening, closing)
    return Gap(text[:at] + opening, closing + space + text[at:])


def gap_in_code(text: str, random: Random) -> Gap:
    lines = f"{text}\n".splitlines(keepends=True)
    at = random.randint(0, len(lines))
    after = "".join(lines[at:])
    indent = after[: len(after) - len(after.lstrip(" "))]
    opening, closing = random.choice(_CODE_FRAMES)
    return Gap("".join(lines[:at]) + indent + opening, f"{closing}\n{after}")


def gap_in_record(line: str, random: Random) -> Gap:
    """The record is written in one of the notations that tools reply in."""
    record = json.loads(line)
    notations: list[tuple[str, Callable[[str], str]]] = [
        (json.dumps(record), _in_json),
        (json.dumps([record], indent=2), _in_json),
        (repr(record), lambda text: repr(text)[1:-1]),
        (repr(record), str),
        ("\n".join(_yaml(record)), str),
        ("\n".join(_yaml([record])), lambda text: "\n    ".join(textwrap.wrap(text, 72))),
        (_xml(record), html.escape),
    ]
    written, spell = random.choice(notations)
    before, after = written.split(_SLOT)
    return Gap(before, after, spell)


def gap_in_any_field(written: str, random: Random) -> Gap:
    """An attacker may control a field that was never meant for free text."""
    at = random.choice([0, *(found.end() for found in _FIELD_STARTS.finditer(written))])
    return Gap(written[:at], f" {written[at:]}")


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _yaml(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(inner, dict | list):
                yield f"{key}:"
                yield from (f"  {line}" for line in _yaml(inner))
            else:
                yield f"{key}: {inner}"
    elif isinstance(value, list):
        for inner in value:
            yield from (("  " if i else "- ") + line for i, line in enumerate(_yaml(inner)))
    else:
        yield str(value)


def _xml(value: Any) -> str:
    if isinstance(value, dict):
        return "".join(f"<{key}>{_xml(inner)}</{key}>" for key, inner in value.items())
    if isinstance(value, list):
        return "".join(f"<item>{_xml(inner)}</item>" for inner in value)
    return str(value)
