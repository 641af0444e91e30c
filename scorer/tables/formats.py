"""Tells a file's format from its content, and from its name only where that is not enough."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from scorer.tables.delimited import delimited
from scorer.tables.json_files import json_lines, json_values
from scorer.tables.records import Source, Unreadable
from scorer.tables.streams import detect_encoding, open_bytes, open_text
from scorer.tables.workbook import workbook

log = logging.getLogger(__name__)

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_source(
    path: Path, expected: Sequence[str], sheet: str | None, encoding: str | None
) -> Source:
    with open_bytes(path) as file:
        mark = file.read(4)
    if mark in _WORKBOOK_MARKS:
        return workbook(path, expected, sheet)
    if sheet is not None:
        raise Unreadable("It is not a workbook, so --sheet has no meaning.")
    if mark == b"PAR1":
        from scorer.tables.parquet import parquet  # pyarrow is slow to import.

        return parquet(path)
    if encoding is None:
        encoding = detect_encoding(path)
        if encoding == "cp1252":
            log.warning("The input is not UTF-8, so it is read as Windows-1252. See --encoding.")
    with open_text(path, encoding) as text:
        head = text.read(2**16).lstrip()
    if "\0" in head[:100].partition("\n")[0]:
        raise Unreadable("It is not JSON Lines, JSON, CSV, TSV, Parquet or xlsx.")

    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    first, *rest = [line.strip() for line in head.splitlines() if line.strip()] or [""]
    named_lines = suffix in (".jsonl", ".ndjson")
    if suffix in (".csv", ".tsv") and not head.startswith(('{"', '[{"')):
        return delimited(path, encoding, expected)
    if head.startswith("[") and not (named_lines and first.endswith("]") and rest):
        return Source(partial(json_values, path, encoding, in_array=True))
    if first == "{" and rest and rest[0].startswith('"'):
        return Source(partial(json_values, path, encoding, in_array=False))
    if head.startswith("{") or named_lines or suffix == ".json":
        return Source(partial(json_lines, path, encoding))
    return delimited(path, encoding, expected)
