"""The file under a job's output: locked, appended to, and changed only whole or not at all."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scorer.errors import ScorerError

try:
    import fcntl

    _POSIX = True
except ImportError:  # Windows has no such locks, and cannot replace or remove an open file.
    _POSIX = False


class OutputFile:
    def __init__(self, name: str, stack: ExitStack) -> None:
        self.path, self._stack = Path(name), stack
        with self.writing():
            self._file = stack.enter_context(
                io.FileIO(os.dup(sys.stdout.fileno()), "w") if name == "-" else io.FileIO(name, "a")
            )
        # /dev/stdout may lead to a file, but has no folder in which to keep a state.
        in_dev = str(self.path.parent) in ("/dev", "/dev/fd")
        self.is_plain = name != "-" and self.path.is_file() and not in_dev
        self._lock(self._file)

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, data: bytes) -> None:
        with self.writing():
            _write_all(self._file, data)

    def cut(self, size: int) -> None:
        with self.writing():
            self._file.truncate(size)
        self.sync()

    def keep_copy(self, suffix: str) -> Path:
        """Beside the file. A copy that is there already is the earlier one, and stays."""
        copy = self.path.with_name(self.path.name + suffix)
        if not copy.exists():
            draft = self.path.with_name(f".{copy.name}.draft")
            with self.writing():
                shutil.copy(self.path, draft)
                draft.replace(copy)
        return copy

    def sync(self) -> None:
        if self.is_plain:
            with self.writing():
                os.fsync(self._file.fileno())

    @contextmanager
    def splicing(self) -> Iterator[Callable[[int, int, bytes], None]]:
        """Gives a function that replaces the bytes from a start to an end, to be called in order.
        A copy then takes the file's place, with what was replaced before any failure."""
        real = self.path.resolve()
        path = real.with_name(f".{real.name}.draft")
        with self.writing():
            path.unlink(missing_ok=True)  # Left by a job that was killed.
            draft = self._stack.enter_context(io.FileIO(path, "a"))
            self._stack.callback(path.unlink, missing_ok=True)
            shutil.copymode(real, path)
            old = self._stack.enter_context(real.open("rb"))
        self._lock(draft)
        settled = (0, 0)  # How far both files are in step.

        def splice(start: int, end: int, data: bytes) -> None:
            nonlocal settled
            with self.writing():
                old.seek(settled[0])
                while chunk := old.read(min(start - old.tell(), 2**20)):
                    _write_all(draft, chunk)
                _write_all(draft, data)
                settled = end, os.fstat(draft.fileno()).st_size

        try:
            yield splice
        finally:
            with self.writing():
                draft.truncate(settled[1])
                splice(self.size(), self.size(), b"")
                os.fsync(draft.fileno())
                if not _POSIX:
                    for file in (old, draft, self._file):
                        file.close()
                path.replace(real)
                self._file = draft if _POSIX else self._stack.enter_context(io.FileIO(real, "a"))

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ScorerError(f"Cannot write {self.path}: {error.strerror}.") from None

    def _lock(self, file: io.FileIO) -> None:
        if _POSIX and self.is_plain:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ScorerError(f"Another job is writing {self.path}.") from None
            except OSError:
                pass  # Some network file systems have no locks.


@contextmanager
def open_output_file(name: str) -> Iterator[OutputFile]:
    """`name` "-" is standard output. A new file that stays empty is removed."""
    created = name != "-" and not Path(name).exists()
    with ExitStack() as stack:
        file = OutputFile(name, stack)
        try:
            yield file
            file.sync()
        finally:
            if created and not file.size():
                if not _POSIX:
                    stack.close()
                file.path.unlink(missing_ok=True)


def _write_all(file: io.FileIO, data: bytes) -> None:
    while data:  # A disk that is filling up takes part of it.
        data = data[file.write(data) :]
