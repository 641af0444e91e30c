"""Opens a file that may be gzipped."""

import gzip
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from scorer.charset import decoded

NOT_TEXT = "The row has bytes that are not text in the file's encoding. See --encoding."


def open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


def open_text(path: Path, encoding: str) -> TextIO:
    return decoded(open_bytes(path), encoding)
