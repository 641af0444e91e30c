"""Keeps a calibration's answers in an SQLite file, so that no question is paid for twice.

An answer is found by all that decided it: the model, its precision, the task and the row's input.
So the file outlasts a crash, corrected labels and added rows.
"""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from scorer.errors import ScorerError
from scorer.jobs.backend import Send
from scorer.jobs.work import Item, Work
from scorer.tables.table import Row

T = TypeVar("T")
_APPLICATION = int.from_bytes(b"scor")


@contextmanager
def open_kept(path: Path | None) -> Iterator[sqlite3.Connection | None]:
    if path is None:
        yield None
        return
    try:
        is_new = not (path.exists() and path.stat().st_size)
        with closing(sqlite3.connect(path.absolute())) as store:
            if is_new:
                store.execute(f"PRAGMA application_id = {_APPLICATION}")
            if store.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise sqlite3.DatabaseError("it is another program's database")
            store.execute("CREATE TABLE IF NOT EXISTS answers (question BLOB PRIMARY KEY, answer)")
            yield store
    except sqlite3.Error as error:
        raise ScorerError(f"Cannot keep the scores in {path}: {error}.") from None


class Kept(Generic[T]):
    """Work that asks only what `store` lacks. Failures are not kept."""

    def __init__(
        self, work: Work[T], store: sqlite3.Connection, setting: object, read: Callable[[Any], T]
    ) -> None:
        """`setting` is all but the item that decides an answer."""
        self._work, self._store, self._read = work, store, read
        self._setting = hashlib.sha256(msgspec.json.encode(setting)).digest()
        self.most_rows = work.most_rows

    def item(self, row: Row) -> Item:
        return self._work.item(row)

    async def answers(self, send: Send, items: list[Item]) -> list[T | ScorerError]:
        keys = [hashlib.sha256(self._setting + msgspec.json.encode(i)).digest() for i in items]
        found: dict[bytes, T | ScorerError] = {
            key: self._read(msgspec.json.decode(answer))
            for key in keys
            for (answer,) in self._store.execute(
                "SELECT answer FROM answers WHERE question = ?", (key,)
            )
        }
        if missing := {k: item for k, item in zip(keys, items, strict=True) if k not in found}:
            answers = await self._work.answers(send, list(missing.values()))
            found.update(zip(missing, answers, strict=False))
            with self._store:
                self._store.executemany(
                    "INSERT OR REPLACE INTO answers VALUES (?, ?)",
                    [
                        (key, msgspec.json.encode(answer))
                        for key, answer in zip(missing, answers, strict=False)
                        if not isinstance(answer, ScorerError)
                    ],
                )
        return [found[key] for key in takewhile(found.__contains__, keys)]
