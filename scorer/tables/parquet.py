"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from scorer.tables.records import Record, Source, Unreadable


def parquet(path: Path) -> Source:
    def records() -> Iterator[Record]:
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(batch_size=1024, use_threads=False):
                    for cells in batch.to_pylist():
                        yield Record({name: _plain(cell) for name, cell in cells.items()})
        except (pyarrow.ArrowException, ValueError) as error:
            raise _damaged(error) from None

    try:
        return Source(records, pyarrow.parquet.read_schema(path).names)
    except pyarrow.ArrowException as error:
        raise _damaged(error) from None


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
