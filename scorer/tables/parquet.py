"""Parquet, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from scorer.tables import limits
from scorer.tables.images import EmbeddedImage
from scorer.tables.records import NO_LABEL, Record, Source, Unreadable, Valueless

_BATCH_BYTES = 2**28
_LISTS = ("List", "LargeList", "Sequence")


def parquet(path: Path) -> Source:
    try:
        schema = pyarrow.parquet.read_schema(path)
    except pyarrow.ArrowException as error:
        raise _damaged(error) from None
    classes = class_names(_features(schema))

    def records() -> Iterator[Record]:
        try:
            for batch in _batches(path):
                for cells in zip(*map(_column, batch.columns), strict=True):
                    row = dict(zip(batch.schema.names, cells, strict=True))
                    yield Record(with_names(row, classes) if classes else row, None, bool(classes))
        except (pyarrow.ArrowException, ValueError) as error:
            raise _damaged(error) from None

    return Source(records, schema.names, class_names=classes)


def _features(schema: pyarrow.Schema) -> Any:
    """How Hugging Face's `datasets` describes the columns, if it wrote the file."""
    with suppress(LookupError, TypeError, ValueError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return None


def _batches(path: Path) -> Iterator[pyarrow.RecordBatch]:
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        for at in range(file.num_row_groups):
            group = file.metadata.row_group(at)
            columns = list(map(group.column, range(group.num_columns)))
            unpacked = sum(column.total_uncompressed_size for column in columns)
            limits.check_swelling(sum(column.total_compressed_size for column in columns), unpacked)
            # A text that is stored once may be in every row, and as long as the whole group.
            size = min(max(_BATCH_BYTES // max(unpacked, 1), 16), 1024)
            for batch in file.iter_batches(size, row_groups=[at], use_threads=False):
                if batch.nbytes > limits.ROW_CHARACTERS * batch.num_rows:
                    raise limits.row_too_long("A row")
                yield batch


def _column(column: pyarrow.Array) -> list[Any]:
    try:
        return list(map(_plain, column.to_pylist()))
    except (ValueError, OverflowError):
        return list(map(_awkward, column))


def _awkward(cell: pyarrow.Scalar) -> Any:
    """Python's types cannot hold nanoseconds, or a year past 9999. Arrow can write them as text."""
    with suppress(ValueError, OverflowError):
        return _plain(cell.as_py())
    if isinstance(cell, pyarrow.StructScalar):
        return _plain({name: _inner(field) for name, field in cell.items()})
    if isinstance(cell, pyarrow.ListScalar):
        return list(map(_inner, cell.values))
    with suppress(pyarrow.ArrowException, ValueError):
        return cell.cast(pyarrow.string()).as_py()
    return Valueless.holding(f"a {cell.type} that cannot be read")


def _inner(cell: pyarrow.Scalar) -> Any:
    return None if isinstance(value := _awkward(cell), Valueless) else value


def _plain(cell: Any) -> Any:
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, dict):  # A struct has every field that any row has.
        fields = {str(name): _plain(value) for name, value in cell.items() if value is not None}
        if isinstance(cell.get("bytes"), bytes) and cell.keys() == {"bytes", "path"}:
            fields = EmbeddedImage(fields)
            fields.data = cell["bytes"]
        return fields
    if isinstance(cell, bytes):  # Some writers do not mark their text as text.
        try:
            return cell.decode()
        except UnicodeDecodeError:
            return None
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _damaged(error: Exception) -> Unreadable:
    return Unreadable(f"It is not Parquet that can be read: {error}")


def class_names(feature: Any, column: str = "") -> dict[str, list[str]]:
    """The names of Hugging Face's `ClassLabel` columns, whose cells are indices. The fields of an
    object have dotted names, and a list has its items' names."""
    if isinstance(feature, list) and feature:
        return class_names(feature[0], column)
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") == "ClassLabel":
        names = feature.get("names")
        return {column: list(map(str, names))} if isinstance(names, list) else {}
    if feature.get("_type") in _LISTS:
        return class_names(feature.get("feature"), column)
    found: dict[str, list[str]] = {}
    for name, inner in feature.items():
        found |= class_names(inner, _inside(column, name))
    return found


def with_names(value: Any, classes: dict[str, list[str]], column: str = "") -> Any:
    if isinstance(value, dict) and not isinstance(value, EmbeddedImage):
        return {k: with_names(inner, classes, _inside(column, k)) for k, inner in value.items()}
    if isinstance(value, list):
        named = (with_names(item, classes, column) for item in value)
        return [item for item in named if item is not NO_LABEL]
    if column not in classes or not isinstance(value, int):
        return value
    if value == -1:
        return NO_LABEL
    return classes[column][value] if value in range(len(classes[column])) else value


def _inside(column: str, field: str) -> str:
    return f"{column}.{field}" if column else field
