"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from scorer.tables.records import Record, Source, Unreadable, Valueless


def parquet(path: Path) -> Source:
    def records() -> Iterator[Record]:
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(batch_size=1024, use_threads=False):
                    for cells in zip(*map(_column, batch.columns), strict=True):
                        yield Record(dict(zip(batch.schema.names, cells, strict=True)))
        except (pyarrow.ArrowException, ValueError) as error:
            raise _damaged(error) from None

    try:
        return Source(records, pyarrow.parquet.read_schema(path).names)
    except pyarrow.ArrowException as error:
        raise _damaged(error) from None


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
        return {str(name): _plain(value) for name, value in cell.items() if value is not None}
    if isinstance(cell, bytes):  # Some writers do not mark their text as text.
        try:
            return cell.decode()
        except UnicodeDecodeError:
            return None
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _damaged(error: Exception) -> Unreadable:
    return Unreadable(f"It is not Parquet that can be read: {error}")
