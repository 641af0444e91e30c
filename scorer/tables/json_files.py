"""JSON Lines, and JSON arrays."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson
import msgspec

from scorer.charset import is_damaged
from scorer.tables.records import Record, Unreadable
from scorer.tables.streams import NOT_TEXT, open_text

_EXACT_NUMBERS = msgspec.json.Encoder(decimal_format="number")


def json_lines(path: Path, encoding: str) -> Iterator[Record]:
    with open_text(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            # Files that were joined end to end have a byte-order mark in the middle.
            if text := line.strip().lstrip("\ufeff"):
                yield Record({}, NOT_TEXT) if is_damaged(text) else _line(text, number)


def _line(text: str, number: int) -> Record:
    try:
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:  # Python writes NaN for a missing number.
            value = json.loads(text, parse_constant=lambda _: None)
            msgspec.json.encode(value)  # Refuses a lone surrogate.
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}, column {error.colno}" if type(error) is json.JSONDecodeError else error
        )
        return Record({}, f"Line {number} is not valid JSON: {cause}.")
    return _record(value)


def json_values(path: Path, encoding: str, in_array: bool) -> Iterator[Record]:
    """The items of an array, or objects that follow one another over several lines each."""
    count = 0
    with open_text(path, encoding) as text:
        try:
            for value in ijson.items(_Utf8(text), "item" if in_array else "", multiple_values=True):
                yield _record(msgspec.json.decode(_EXACT_NUMBERS.encode(value)))
                count += 1
        except UnicodeError:
            raise Unreadable(
                "It has bytes that are not text in its encoding. See --encoding."
            ) from None
        except (ijson.JSONError, ValueError, RecursionError) as error:
            # The parser's second line shows the place.
            lines = filter(None, map(str.strip, str(error).splitlines()[:2]))
            cause = " Near: ".join(lines).rstrip(".")
            advice = "" if count else " If it is in another format, name that with --format."
            raise Unreadable(
                f"It is not valid JSON after {count:,} rows: {cause}.{advice}"
            ) from None


def _record(value: Any) -> Record:
    return Record(value) if isinstance(value, dict) else Record({}, "The row is not a JSON object.")


class _Utf8:
    """ijson reads UTF-8 only."""

    def __init__(self, text: TextIO) -> None:
        self._text = text

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()
