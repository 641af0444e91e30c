"""Turns bytes into text, for tables, task files and `scorer guard` alike."""

import codecs
import io
import re
from typing import BinaryIO, TextIO

import chardet

# No code page is among them. A few Polish names in an English file are valid Windows-1252 too, so
# a guess would garble them without a sign.
_UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_UNDECODED = re.compile("[\ud800-\udfff]")


def detect_encoding(file: BinaryIO) -> str:
    """Which form of Unicode it is. Reads the start of `file`, and closes it."""
    with file:
        found = chardet.detect(
            file.read(2**14), include_encodings=_UNICODE, no_match_encoding="utf-8"
        )
    return found["encoding"] or "utf-8"


def decoded(file: BinaryIO, encoding: str) -> TextIO:
    """Bytes that do not decode become lone surrogates, for `is_damaged` to find."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(file, encoding, "surrogateescape", newline="")


def decode(content: bytes, encoding: str | None = None, errors: str = "surrogateescape") -> str:
    encoding = encoding or detect_encoding(io.BytesIO(content))
    return content.decode(encoding, errors).removeprefix("\ufeff")


def is_damaged(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))
