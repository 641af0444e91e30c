"""Large tasks that a service was sent lately. A job sends one once, and then only its digest."""

import hashlib
import threading
from collections import OrderedDict
from typing import Any

import msgspec

from scorer.cache_scope import cache_salt
from scorer.errors import InvalidRequest
from scorer.tasks.task import Task

DIGEST = "sha256:"
NOT_REMEMBERED = "task_not_remembered"
_LARGE_BYTES = 2**15
_MOST_TASKS = 8


def digest_if_large(data: dict[str, Any]) -> str | None:
    text = msgspec.json.encode(data)
    return DIGEST + hashlib.sha256(text).hexdigest() if len(text) >= _LARGE_BYTES else None


class RememberedTasks:
    """A task is found only under the API key that sent it."""

    def __init__(self) -> None:
        self._tasks: OrderedDict[tuple[str, str], Task] = OrderedDict()
        self._lock = threading.Lock()  # A large request is read in a thread.

    def keep(self, data: dict[str, Any], task: Task) -> None:
        if digest := digest_if_large(data):
            with self._lock:
                self._tasks[cache_salt(), digest] = task
                self._tasks.move_to_end((cache_salt(), digest))
                if len(self._tasks) > _MOST_TASKS:
                    self._tasks.popitem(last=False)

    def find(self, digest: str) -> Task:
        with self._lock:
            if (key := (cache_salt(), digest)) not in self._tasks:
                raise InvalidRequest(
                    "This service does not remember a task with that digest. Send it whole.",
                    param="task",
                    code=NOT_REMEMBERED,
                )
            self._tasks.move_to_end(key)
            return self._tasks[key]
