"""Notices when an input changes, since a job reads it more than once."""

import hashlib
from pathlib import Path

from scorer.errors import ScorerError


class InputChanged(ScorerError):
    """Every row that was given before this is from the file as it first was."""


class Watch:
    """As a context, it also names a change as the cause of whatever a reader then finds wrong."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self._stamp = self._current_stamp()
        self._digest: str | None = None

    def digest(self) -> str:
        self.check()
        self._digest = self._current_digest()
        return self._digest

    def check(self) -> None:
        if (stamp := self._current_stamp()) != self._stamp:
            if not (stamp and self._digest) or self._current_digest() != self._digest:
                raise InputChanged(f"{self._name} changed while the job was reading it.")
            self._stamp = stamp  # It was only touched.

    def __enter__(self) -> None:
        self.check()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.check()

    def _current_digest(self) -> str:
        with self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns
