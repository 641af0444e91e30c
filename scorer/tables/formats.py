"""Tells a file's format from its content, and from its name only where that is not enough."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from scorer.tables.delimited import delimited
from scorer.tables.input_file import InputFile
from scorer.tables.json_files import json_lines, json_values
from scorer.tables.records import Source, Unreadable, Wanted
from scorer.tables.streams import TextFile, open_bytes
from scorer.text.charset import detect_encoding

_MARKS = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1": "parquet"}
_PACKINGS = {b"BZh": "bzip2", b"\xfd7z": "xz", b"\x28\xb5\x2f": "zstd"}


def open_source(file: InputFile, path: Path, wanted: Wanted) -> Source:
    """`path` is where the file's bytes are, which for a pipe is a copy."""
    with open_bytes(path) as content:
        mark = content.read(4)
    kind = file.format or _MARKS.get(mark)
    if packing := _PACKINGS.get(mark[:3]):
        raise Unreadable(f"It is compressed with {packing}. Unpack it, or use gzip.")
    if file.sheet is not None and kind != "xlsx":
        raise Unreadable("It is not a workbook, so --sheet has no meaning.")
    if kind == "xlsx":
        from scorer.tables.workbook import workbook

        _refuse(kind, {"--delimiter": file.delimiter})
        return workbook(path, wanted, file.sheet, file.columns)
    grid_options = {"--delimiter": file.delimiter, "--columns": file.columns}
    if kind == "parquet":
        from scorer.tables.parquet import parquet  # pyarrow is slow to import.

        _refuse(kind, grid_options)
        return parquet(path)

    text = TextFile(path, file.encoding or detect_encoding(open_bytes(path)), bool(file.encoding))
    with text.open() as start:
        head = start.read(2**16).lstrip()
    if "\0" in head[:100].partition("\n")[0]:
        raise Unreadable(
            "It is not JSON Lines, JSON, CSV, TSV, Parquet or a workbook, plain or gzipped. If it "
            "is text, name its --encoding."
        )
    if not kind and not file.delimiter:
        kind = _json_kind(path, head)
    if kind == "json":
        _refuse(kind, grid_options)
        source = Source(partial(json_values, text, in_array=head.startswith("[")))
    elif kind == "jsonl":
        _refuse(kind, grid_options)
        source = Source(partial(json_lines, text))
    else:
        source = delimited(text, wanted, file)
    return replace(source, is_release_default=file.encoding in (None, "utf-8", "cp1252"))


def _refuse(kind: str, options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if value:
            raise Unreadable(f"It is read as {kind}, so {option} has no meaning.")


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
