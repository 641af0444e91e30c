"""Opens a file as text, whatever its compression and encoding."""

import codecs
import gzip
import io
import re
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from scorer.tables.records import Unreadable

NOT_TEXT = "The row has bytes that are not text in the file's encoding. See --encoding."

_MARKS = {  # UTF-32's mark begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_UNDECODED = re.compile("[\ud800-\udfff]")
_DECODED = re.compile("[^\x00-\x7f\ud800-\udfff]")
_FOREIGN_WORD = re.compile("[\udcc0-\udcff]{5}")


def open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


def open_text(path: Path, encoding: str, newline: str = "") -> TextIO:
    """Bytes that do not decode become lone surrogates, so that they spoil only their own row."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape", newline)


def is_damaged(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))


def detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        head = file.read(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if head and b"\0" in head[:4] and head.count(0) > len(head) // 8:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    # The whole file is read, since its first accent may come late.
    good = bad = foreign = 0
    with open_text(path, "utf-8") as text:
        while chunk := text.read(2**18):
            if not chunk.isascii():
                good += len(_DECODED.findall(chunk))
                bad += len(_UNDECODED.findall(chunk))
                foreign += len(_FOREIGN_WORD.findall(chunk))
    if bad <= good or (good and not foreign):
        return "utf-8"
    if foreign:  # No Western language has five accented letters in a row.
        raise Unreadable(
            "It is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1251."
        )
    return "cp1252"
