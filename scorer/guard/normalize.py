"""Undoes the ways in which text is hidden from a reader, and remembers where each part was."""

import base64
import html
import io
import json
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from html.entities import html5

import regex

from scorer.guard.lookalikes import latinized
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

_HIDDEN = f"(?P<invisible>[{_INVISIBLE}]+)|(?P<styled>[{_WIDE}{_STYLED}{_TAGS}]+)"
_ESCAPED = (
    r"(?P<json>\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|(?:\\u(?:3000|[fF]{2}[0-5][0-9a-fA-F]))+"  # Full-width characters are judged as a run.
    r'|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\[nrt"])'
    r"|(?P<html>&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,16});)"
)
_CHARACTERS = regex.compile(_HIDDEN)
_CHARACTERS_AND_ESCAPES = regex.compile(f"{_HIDDEN}|{_ESCAPED}")
_ONLY_WIDE_MARKS = regex.compile("[\u3000\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff5e]+")
# In either alphabet, and perhaps wrapped as mail is.
_BASE64 = regex.compile(
    r"(?a)(?=[\w+/-]{16})(?:[\w+/-]{60,76}+\r?\n[ \t]*+(?=[\w+/-]))*+[\w+/-]++={0,2}"
)
_NOT_TEXT = regex.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffd]")
_MOST_NOT_TEXT = 0.05  # Of decoded characters. A few stray bytes must not hide the rest.


@dataclass(frozen=True)
class _Edits:
    """Where each replacement starts and ends in the new text, and where it ended in the old."""

    starts: "array[int]"
    ends: "array[int]"
    old_ends: "array[int]"

    def origin(self, offset: int) -> int:
        index = bisect_right(self.ends, offset) - 1
        return offset if index < 0 else self.old_ends[index] + offset - self.ends[index]

    def around(self, offset: int) -> tuple[int, int]:
        """The ends of the replacement that the offset lies in, or else the offset twice."""
        index = bisect_right(self.ends, offset)
        is_inside = index < len(self.ends) and self.starts[index] < offset
        return (self.starts[index], self.ends[index]) if is_inside else (offset, offset)


@dataclass(frozen=True)
class Normalized:
    text: str
    _revealed: _Edits
    _decoded: _Edits

    def origin(self, offset: int) -> int:
        """The offset in the original. What was removed goes with the character before it."""
        if offset == 0 and self.text:
            return 0
        return self._revealed.origin(self._decoded.origin(offset))

    def span(self, start: int, end: int) -> tuple[int, int]:
        """A passage's place in the original. Base64 is taken whole, since it cannot be cut."""
        around = self._decoded.around
        return self.origin(around(start)[0]), self.origin(around(end)[1])


def normalize_text(original: str, *, escapes: bool) -> Normalized:
    """With `escapes`, those of JSON and HTML are undone too."""
    text, revealed = _replaced(
        original, _CHARACTERS_AND_ESCAPES if escapes else _CHARACTERS, _plain
    )
    text, decoded = _replaced(text, _BASE64, lambda found: _from_base64(found[0], escapes))
    return Normalized(latinized(text), revealed, decoded)


def _replaced(
    text: str, pattern: regex.Pattern[str], replacement: Callable[[regex.Match[str]], str]
) -> tuple[str, _Edits]:
    edits = _Edits(array("q"), array("q"), array("q"))
    new, position = io.StringIO(newline=""), 0
    for found in pattern.finditer(text, concurrent=True):  # So that the event loop runs meanwhile.
        stop_if_abandoned()
        new.write(text[position : found.start()] + (plain := replacement(found)))
        position = found.end()
        if len(plain) != len(found[0]):
            edits.starts.append(new.tell() - len(plain))
            edits.ends.append(new.tell())
            edits.old_ends.append(position)
    return new.getvalue() + text[position:], edits


def _from_base64(run: str, escapes: bool) -> str:
    """Hashes, keys, images and long words decode to no text, and stay as they are."""
    digits = "".join(run.split()).rstrip("=")
    whole = digits[: len(digits) - (len(digits) % 4 == 1)]  # One digit is less than a byte.
    text = base64.urlsafe_b64decode(f"{whole}==").decode(errors="replace")
    if len(_NOT_TEXT.sub("", text, concurrent=True)) < len(text) * (1 - _MOST_NOT_TEXT):
        return run
    return normalize_text(text, escapes=escapes).text


def _plain(found: regex.Match[str]) -> str:
    hidden: str = found[0]
    match found.lastgroup:
        case "invisible":
            return ""
        case "styled":
            if _ONLY_WIDE_MARKS.fullmatch(hidden):  # As Chinese and Japanese are punctuated.
                return hidden
            return "".join(map(_ordinary, hidden))
        case "json":
            return str(_CHARACTERS.sub(_plain, json.loads(f'"{hidden}"')))
        case _ if hidden[1] != "#" and hidden[1:] not in html5:
            return hidden
        case _:
            return str(_CHARACTERS.sub(_plain, html.unescape(hidden)))


def _ordinary(character: str) -> str:
    if ord(character) > _FIRST_TAG:
        return chr(ord(character) - _FIRST_TAG)
    return unicodedata.normalize("NFKC", character)
