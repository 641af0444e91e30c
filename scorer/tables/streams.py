"""Opens a file that may be gzipped, and reads it as text."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from scorer.errors import quoted
from scorer.tables import limits
from scorer.tables.records import Unreadable
from scorer.text.charset import decoded, is_damaged

NOT_TEXT = "The row has bytes that are not text in the file's encoding. See --encoding."
_IF_DAMAGED = " If it is UTF-8 with some damage, --encoding utf-8 fails only those rows."


def open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    is_named: bool  # By the user. Only then do bytes that do not decode spoil just their own row.

    def open(self) -> TextIO:
        return decoded(open_bytes(self.path), self.encoding)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            number = last_filled = 0
            while line := file.readline(limits.ROW_CHARACTERS + 1):
                number += 1
                if len(line) > limits.ROW_CHARACTERS:
                    raise limits.row_too_long(f"Line {number:,}")
                if not self.is_named and is_damaged(line):
                    raise not_unicode(f"Line {number:,}", line, _IF_DAMAGED)
                if line.strip(" \t\r\n,;|"):
                    last_filled = number
                elif number - last_filled > limits.SHEET_ROWS:
                    raise Unreadable(
                        f"More than {limits.SHEET_ROWS:,} blank lines follow line "
                        f"{last_filled:,}, which is the limit. Delete them."
                    )
                yield line


def not_unicode(place: str, text: str, advice: str = "") -> Unreadable:
    word = next(filter(is_damaged, text.split())).encode(errors="surrogateescape")
    return Unreadable(
        f"{place} is not UTF-8, at {quoted(word.decode(errors='replace'), 40)}. Save the file as "
        "UTF-8, or name its --encoding. Excel writes cp1252 in Western Europe and the Americas, "
        f"cp1250 in Central Europe, and cp1251 for Cyrillic.{advice}"
    )
