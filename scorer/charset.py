"""Turns bytes into text, for tables, task files and `scorer guard` alike."""

import codecs
import io
import re
from typing import BinaryIO, TextIO

import chardet

_UNDECODED = re.compile("[\ud800-\udfff]")


def likely_encoding(sample: bytes) -> str:
    found = chardet.detect(sample, prefer_superset=True, compat_names=False)["encoding"]
    return codecs.lookup(found or "utf-8").name


def detect_encoding(file: BinaryIO) -> str:
    """Which form of Unicode it is. Reads the start of `file`, and closes it.

    A code page is never assumed. A few Polish names in an English file are valid Windows-1252
    too, so a guess would garble them without a sign."""
    with file:
        encoding = likely_encoding(file.read(2**14))
    return encoding if encoding.startswith(("utf-16", "utf-32")) else "utf-8"


def decoded(file: BinaryIO, encoding: str) -> TextIO:
    """Bytes that do not decode become lone surrogates, for `is_damaged` to find."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(file, encoding, "surrogateescape", newline="")


def is_damaged(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))
