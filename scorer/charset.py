"""Turns bytes into text, for tables, task files and `scorer guard` alike."""

import codecs
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TextIO

import charset_normalizer

from scorer.errors import ScorerError

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WHOLE_WIDE_CHARACTERS = re.compile(rb"(?:....)*..[\0-\x7f]{2}|.*", re.DOTALL)
_BEYOND_ASCII = re.compile("[^\0-\x7f]{1,50}")
_UNDECODED = re.compile("[\ud800-\udfff]")
_NO_WESTERN_WORD = re.compile("[À-ÿ]{5}")


class Undecodable(ScorerError):
    def __init__(self) -> None:
        super().__init__(
            "It is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1251."
        )


def detect_encoding(file: BinaryIO) -> str:
    """Reads `file`, which must be seekable, and closes it."""
    with file:
        sample, allowed = _sample(file)
    # The library's limit on odd characters is off: it refuses `£5` and `hyvää päivää`. For the
    # same reason it may rank valid UTF-8 second, as with `™`.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    # Nearly any bytes are valid Windows-1252, those of other alphabets too.
    if match is None or (match.encoding == "cp1252" and _NO_WESTERN_WORD.search(str(match))):
        raise Undecodable
    return match.encoding


def decoded(file: BinaryIO, encoding: str) -> TextIO:
    """Bytes that do not decode become lone surrogates, so that they spoil only their own row."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(file, encoding, "surrogateescape", newline="")


def is_damaged(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))


def _sample(file: BinaryIO) -> tuple[bytes, list[str]]:
    """The library takes its input whole, and gives up an encoding at one bad byte. So it gets a
    bounded sample, cut between characters, and without the odd damaged stretch."""
    head = file.read(4096)
    wide = _WHOLE_WIDE_CHARACTERS.findall(head)[0]
    if head.startswith(_WIDE_MARKS):
        return wide, ["utf_16", "utf_32"]
    if 0 in head[:4] and head.count(0) > len(head) // 8:
        # Left to choose the byte order, the library can take emoji for Chinese.
        return wide, ["utf_16_le" if head[0] else "utf_16_be"]
    file.seek(0)
    stretches = list(islice(_beyond_ascii(file), 1000))
    kinds = Counter(map(is_damaged, stretches))
    usual = max(kinds, key=kinds.__getitem__, default=False)
    sample = " ".join(stretch for stretch in stretches if is_damaged(stretch) == usual)
    return sample.encode(errors="surrogateescape"), ["utf_8", "cp1252"]


def _beyond_ascii(file: BinaryIO) -> Iterator[str]:
    """Only these tell encodings apart, and the first may be at the file's end."""
    with io.TextIOWrapper(file, "utf-8", "surrogateescape") as text:
        while chunk := text.read(2**16):
            if not chunk.isascii():
                yield from _BEYOND_ASCII.findall(chunk)
