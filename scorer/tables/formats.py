"""Tells a file's format from its content, and from its name only where that is not enough."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from scorer.charset import detect_encoding
from scorer.tables.delimited import delimited
from scorer.tables.input_file import InputFile
from scorer.tables.json_files import json_lines, json_values
from scorer.tables.records import Source, Unreadable
from scorer.tables.streams import open_bytes, open_text
from scorer.tables.workbook import workbook

log = logging.getLogger(__name__)

_MARKS = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1": "parquet"}


def open_source(file: InputFile, path: Path, expected: Sequence[str]) -> Source:
    """`path` is where the file's bytes are, which for a pipe is a copy."""
    with open_bytes(path) as content:
        kind = file.format or _MARKS.get(content.read(4))
    if file.sheet is not None and kind != "xlsx":
        raise Unreadable("It is not a workbook, so --sheet has no meaning.")
    if file.delimiter and kind not in (None, "csv", "tsv"):
        raise Unreadable(f"It is read as {kind}, so --delimiter has no meaning.")
    if kind == "xlsx":
        return workbook(path, expected, file.sheet)
    if kind == "parquet":
        from scorer.tables.parquet import parquet  # pyarrow is slow to import.

        return parquet(path)

    encoding = file.encoding or detect_encoding(open_bytes(path))
    if encoding == "cp1252" and not file.encoding:
        log.warning("The input is not UTF-8, so it is read as Windows-1252. See --encoding.")
    with open_text(path, encoding) as text:
        head = text.read(2**16).lstrip()
    if "\0" in head[:100].partition("\n")[0]:
        raise Unreadable(
            "It is not JSON Lines, JSON, CSV, TSV, Parquet or xlsx. If it is text, name its "
            "--encoding."
        )
    if not kind and not file.delimiter:
        kind = _json_kind(path, head)
    if kind == "json":
        return Source(partial(json_values, path, encoding, in_array=head.startswith("[")))
    if kind == "jsonl":
        return Source(partial(json_lines, path, encoding))
    return delimited(path, encoding, expected, file.delimiter, file.format)


def _json_kind(path: Path, head: str) -> str | None:
    """None for delimited text."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    first, *rest = [line.strip() for line in head.splitlines() if line.strip()] or [""]
    named_lines = suffix in (".jsonl", ".ndjson")
    if suffix in (".csv", ".tsv") and not head.startswith(('{"', '[{"')):
        return None
    if head.startswith("[") and not (named_lines and first.endswith("]") and rest):
        return "json"
    if first == "{" and rest and rest[0].startswith('"'):
        return "json"
    return "jsonl" if head.startswith("{") or named_lines or suffix == ".json" else None
