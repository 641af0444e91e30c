"""Undoes the ways in which text is hidden from a reader, and remembers where each part was."""

import html
import io
import json
import re
import unicodedata
from array import array
from bisect import bisect_right
from dataclasses import dataclass
from html.entities import html5

from scorer.runtime.concurrency import stop_if_abandoned

# Unicode's default-ignorable code points, less the tags that mirror ASCII.
_INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e001f\U000e007f-\U000e0fff"
)
_WIDE = "\u3000\uff01-\uff5e"
_STYLED = "\u24b6-\u24e9\U0001d400-\U0001d7ff\U0001f130-\U0001f149"  # Circled, bold and so on.
_TAGS = "\U000e0020-\U000e007e"
_FIRST_TAG = 0xE0000
_BLOCK_CHARS = 2**16  # A search holds the interpreter's lock, so each is kept short.
_LONGEST_ESCAPE = 18

_HIDDEN = f"(?P<invisible>[{_INVISIBLE}]+)|(?P<lookalike>[{_WIDE}{_STYLED}{_TAGS}]+)"
_ESCAPED = (
    r"(?P<json>\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|(?:\\u(?:3000|[fF]{2}[0-5][0-9a-fA-F]))+"  # Full-width characters are judged as a run.
    r'|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\[nrt"])'
    r"|(?P<html>&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,16});)"
)
_CHARACTERS = re.compile(_HIDDEN)
_CHARACTERS_AND_ESCAPES = re.compile(f"{_HIDDEN}|{_ESCAPED}")
_ONLY_WIDE_MARKS = re.compile("[\u3000\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff5e]+")


@dataclass(frozen=True)
class Normalized:
    text: str
    # From each of `_marks` in the text, it runs alongside the original from that of `_origins`.
    _marks: "array[int]"
    _origins: "array[int]"

    def origin(self, offset: int) -> int:
        """The offset in the original. What was removed goes with the character before it."""
        if offset == 0 and self.text:
            return 0
        index = bisect_right(self._marks, offset) - 1
        return self._origins[index] + offset - self._marks[index]


def normalize_text(original: str, *, escapes: bool) -> Normalized:
    """With `escapes`, those of JSON and HTML are undone too."""
    marks, origins = array("q", [0]), array("q", [0])
    pattern = _CHARACTERS_AND_ESCAPES if escapes else _CHARACTERS
    normalized, position = io.StringIO(newline=""), 0
    for block in range(0, len(original), _BLOCK_CHARS):
        stop_if_abandoned()
        end = block + _BLOCK_CHARS
        for found in pattern.finditer(original, max(block, position), end + _LONGEST_ESCAPE):
            plain = _plain(found)
            normalized.write(original[position : found.start()] + plain)
            position = found.end()
            if len(plain) != len(found[0]):
                marks.append(marks[-1] + found.start() - origins[-1] + len(plain))
                origins.append(position)
    return Normalized(normalized.getvalue() + original[position:], marks, origins)


def _plain(found: re.Match[str]) -> str:
    match found.lastgroup:
        case "invisible":
            return ""
        case "lookalike":
            if _ONLY_WIDE_MARKS.fullmatch(found[0]):  # As Chinese and Japanese are punctuated.
                return found[0]
            return "".join(map(_ordinary, found[0]))
        case "json":
            return _CHARACTERS.sub(_plain, json.loads(f'"{found[0]}"'))
        case _ if found[0][1] != "#" and found[0][1:] not in html5:
            return found[0]
        case _:
            return _CHARACTERS.sub(_plain, html.unescape(found[0]))


def _ordinary(character: str) -> str:
    if ord(character) > _FIRST_TAG:
        return chr(ord(character) - _FIRST_TAG)
    return unicodedata.normalize("NFKC", character)
