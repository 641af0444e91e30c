"""Opens a file that may be gzipped, and reads it as text."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from scorer.charset import decoded, is_damaged, likely_encoding
from scorer.errors import quoted
from scorer.tables import limits
from scorer.tables.records import Unreadable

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
                    raise not_unicode(f"Line {number:,}", line + file.read(2**16), _IF_DAMAGED)
                if not line.isspace():
                    last_filled = number
                elif number - last_filled > limits.BLANK_LINES:
                    raise Unreadable(
                        f"More than {limits.BLANK_LINES:,} blank lines follow line "
                        f"{last_filled:,}, which is the limit. Delete them."
                    )
                yield line


def not_unicode(place: str, text: str, advice: str = "") -> Unreadable:
    """Shows the likeliest reading of the damaged words, for the user to judge."""
    words = " ".join(filter(is_damaged, text.split())).encode(errors="surrogateescape")
    guess = likely_encoding(words)
    return Unreadable(
        f"{place} is not UTF-8. Save the file as UTF-8, or name its --encoding: Excel in Western "
        f"Europe and the Americas writes cp1252. With --encoding {guess}, its words would read "
        f"{quoted(words.decode(guess, 'replace'))}.{advice}"
    )
