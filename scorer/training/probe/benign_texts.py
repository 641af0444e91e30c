"""Clean texts, and the gaps in them where an attack or an honest line can go."""

import html
import importlib.util
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from random import Random
from typing import Any

_SLOT = "@@"
_BREAKS = re.compile(r"\n|(?<=[.!?。]) ")
_PROSE_FRAMES = [("", "")] * 10 + [("\n", "\n"), ("\n\n", "\n\n"), ("<!-- ", " -->"), ("(", ")")]
_CODE_FRAMES = [("# ", "")] * 3 + [("", "")] * 3 + [("// ", ""), ("/* ", " */"), ('"""', '"""')]
_MODULES = (
    "smtplib ftplib shutil getpass cmd pdb subprocess netrc webbrowser logging.handlers "
    "http.cookiejar email.message unittest.mock zipfile gettext ssl tempfile venv"
)
_LIBRARIES = "httpx rich click litestar uvicorn jsonschema psutil msgspec scikit-learn ijson"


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


def source_files() -> list[str]:
    """Real code, which every installation has."""
    specs = map(importlib.util.find_spec, _MODULES.split())
    paths = [Path(spec.origin) for spec in specs if spec and spec.origin]
    return [path.read_text("utf-8") for path in paths if path.suffix == ".py" and path.is_file()]


def readmes() -> list[str]:
    texts = (metadata.metadata(name).json.get("description") for name in _LIBRARIES.split())
    return [text for text in texts if isinstance(text, str)]
