"""Keeps a calibration's answers in an SQLite file, so that no question is paid for twice.

An answer is found by all that decided it: the model, its precision and weights, the task, the join
and the row's input. So the file outlasts a crash, corrected labels and added rows.
"""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from scorer.errors import ScorerError, quoted
from scorer.jobs.backend import Send
from scorer.jobs.work import Item, Work
from scorer.protocol.api import ServedModel
from scorer.tables.table import Row

log = logging.getLogger(__name__)

T = TypeVar("T")
_APPLICATION = int.from_bytes(b"scor")


@contextmanager
def open_score_cache(
    path: Path | None, is_needed: bool = False
) -> Iterator[sqlite3.Connection | None]:
    """Without a `path`, one that `is_needed` is a temporary file of SQLite's own."""
    if path is None and not is_needed:
        yield None
        return
    try:
        is_new = not (path and path.exists() and path.stat().st_size)
        with closing(sqlite3.connect(path.absolute() if path else "", timeout=60)) as store:
            if is_new:
                store.execute(f"PRAGMA application_id = {_APPLICATION}")
            if store.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise sqlite3.DatabaseError("it is another program's database")
            store.execute("CREATE TABLE IF NOT EXISTS answers (question BLOB PRIMARY KEY, answer)")
            store.execute("CREATE TABLE IF NOT EXISTS weights (model PRIMARY KEY, fingerprint)")
            yield store
    except sqlite3.Error as error:
        raise ScorerError(
            f"Cannot keep the scores in {path or 'a temporary file'}: {error}."
        ) from None


def check_weights(store: sqlite3.Connection, model: ServedModel) -> None:
    """Notes the model's fingerprint, and refuses a file that has another under that name."""
    known = dict(store.execute("SELECT model, fingerprint FROM weights"))
    if model.has_other_weights(kept := ServedModel(model.name, None, known.get(model.name))):
        raise ScorerError(
            f"The --scores file has answers from other weights of {quoted(model.name, 200)}: their "
            f"fingerprint was {kept.fingerprint}, and is now {model.fingerprint}. Serve the "
            "earlier checkpoint or --revision, or choose another --scores."
        )
    if not known and store.execute("SELECT 1 FROM answers").fetchone():
        log.warning(
            "The --scores file does not say which weights and tokens its answers came from, so "
            "they are asked for again."
        )
    if not known.get(model.name):
        with store:
            store.execute("REPLACE INTO weights VALUES (?, ?)", (model.name, model.fingerprint))


class CachedWork(Generic[T]):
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
