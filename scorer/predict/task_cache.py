"""Large tasks that a service was sent lately. A job sends one once, and then only its digest."""

import hashlib
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

import msgspec

from scorer.errors import InvalidRequest
from scorer.runtime.cache_scope import cache_salt
from scorer.tasks.task import Task

DIGEST = "sha256:"
NOT_REMEMBERED = "task_not_remembered"
_LARGE_BYTES = 2**15
_MOST_TASKS = 8
_MOST_BYTES = 2**26
_VALUE_BYTES = 32  # A number in a list, which JSON can spell in two bytes.


def digest_if_large(data: dict[str, Any]) -> str | None:
    return _digest_if_large(msgspec.json.encode(data))


def _digest_if_large(text: bytes) -> str | None:
    return DIGEST + hashlib.sha256(text).hexdigest() if len(text) >= _LARGE_BYTES else None


class _Entry(NamedTuple):
    task: Task
    size: int  # In memory, roughly.


class TaskCache:
    """A task is found only under the API key that sent it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str], _Entry] = OrderedDict()
        self._lock = threading.Lock()  # A large request is read in a thread.

    def keep(self, data: dict[str, Any], task: Task) -> None:
        if not (digest := _digest_if_large(text := msgspec.json.encode(data))):
            return
        # A fit's arrays are held as they came, and again in float32.
        if (size := 2 * len(text) + _VALUE_BYTES * text.count(b",")) > _MOST_BYTES:
            return
        with self._lock:
            entries = self._entries
            entries[cache_salt(), digest] = _Entry(task, size)
            entries.move_to_end((cache_salt(), digest))
            while len(entries) > _MOST_TASKS or sum(e.size for e in entries.values()) > _MOST_BYTES:
                entries.popitem(last=False)

    def size_of(self, given: object) -> int:
        """0 unless `given` is the digest of a task that is remembered."""
        if not (isinstance(given, str) and given.startswith(DIGEST)):
            return 0
        with self._lock:
            entry = self._entries.get((cache_salt(), given))
        return entry.size if entry else 0

    def find(self, digest: str) -> Task:
        with self._lock:
            if (key := (cache_salt(), digest)) not in self._entries:
                raise InvalidRequest(
                    "This service does not remember a task with that digest. Send it whole.",
                    param="task",
                    code=NOT_REMEMBERED,
                )
            self._entries.move_to_end(key)
            return self._entries[key].task
