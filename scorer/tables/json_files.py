"""JSON Lines, and JSON arrays."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

import ijson
import msgspec

from scorer.tables import limits
from scorer.tables.records import Record, Unreadable
from scorer.tables.streams import NOT_TEXT, TextFile, not_unicode
from scorer.text.charset import is_damaged

_EXACT_NUMBERS = msgspec.json.Encoder(decimal_format="number")
_CHUNK = 2**20  # ijson scans an unfinished text again for each chunk.


def json_lines(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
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


def json_values(file: TextFile, in_array: bool) -> Iterator[Record]:
    """The items of an array, or objects that follow one another over several lines each."""
    count = 0
    with file.open() as text:
        stream, prefix = _Utf8(text), "item" if in_array else ""
        try:
            for value in ijson.items(stream, prefix, multiple_values=True, buf_size=_CHUNK):
                yield _record(msgspec.json.decode(_EXACT_NUMBERS.encode(value)))
                count, stream.since_last_row = count + 1, 0
        except UnicodeEncodeError as error:
            raise not_unicode("Its text", error.object) from None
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
        self._text, self.since_last_row = text, 0

    def read(self, size: int) -> bytes:
        if self.since_last_row > limits.ROW_CHARACTERS:
            raise limits.row_too_long("A value")
        self.since_last_row += len(chunk := self._text.read(size))
        return chunk.encode()
