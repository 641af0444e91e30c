"""A job's output file: checked before the model loads, then appended to a row at a time."""

import csv
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.lines import Csv, JsonLines
from scorer.jobs.state import read_state, state_of, write_state
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

_OTHER_FORMATS = (".tsv", ".xlsx", ".xls", ".parquet", ".gz")


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    first_error: str | None = None

    def add(self, row: int, error: str | None) -> None:
        self.rows += 1
        if error is not None:
            self.errors += 1
            self.first_error = self.first_error or f"Row {row}: {error}"

    def raise_for_errors(self) -> None:
        if self.errors:
            raise ScorerError(f"{self.errors:,} of {self.rows:,} rows failed. {self.first_error}")


class Output:
    """Progress is read from the output itself, so the two cannot disagree after a crash."""

    def __init__(
        self, path: Path, file: io.FileIO, form: JsonLines | Csv, table: Table, task: Task | None
    ) -> None:
        self.tally = Tally()
        self._path, self._file, self._form = path, file, form
        self._state = state_of(table, task)
        self.resumable = _is_plain_file(path)
        self._end = 0

    def take_over(self) -> None:
        """Accepts what is already in the file as this job's, or refuses."""
        if not self.resumable or not self._path.stat().st_size:
            return
        if (found := read_state(self._path)) is None:
            raise self._refusal("already exists, with no record of a job that could resume")
        if found.task_sha256 != self._state.task_sha256:
            raise self._refusal("was written with another task")
        if replace(found, model="") != self._state:
            raise self._refusal("was written from another input")
        self._state = found
        try:
            with self._path.open("rb") as file:
                for row, end, error in self._form.written(file):
                    if row != self.tally.rows + 1:
                        raise ValueError("Rows are out of order.")
                    self.tally.add(row, error)
                    self._end = end
        except (ValueError, csv.Error):
            raise self._refusal(
                f"was edited, or written by another command, after {self.tally.rows:,} rows"
            ) from None

    def begin(self, model: str) -> None:
        """The first step that changes the file."""
        if self.tally.rows and model != self._state.model:
            raise self._refusal(f"was written by another model, {self._state.model}, not {model}")
        with _writing(self._path):
            if self.resumable:
                self._file.truncate(self._end)
            if not self.tally.rows:
                if self.resumable:
                    os.fsync(self._file.fileno())  # Old rows must be gone before the state is new.
                    write_state(self._path, replace(self._state, model=model))
                self._append(self._form.header)

    def earlier_outcomes(self) -> Iterator[Outcome]:
        if self.tally.rows:
            with self._path.open("rb") as file:
                yield from islice(self._form.outcomes(file), self.tally.rows)

    def write(self, row: Row, outcome: Outcome) -> None:
        with _writing(self._path):
            self._append(self._form.line(row, outcome))
        self.tally.add(row.number, outcome.message if isinstance(outcome, ScorerError) else None)

    def _append(self, data: bytes) -> None:
        while data:  # A disk that is filling up takes part of it.
            data = data[self._file.write(data) :]

    def _refusal(self, problem: str) -> ScorerError:
        return ScorerError(f"{self._path} {problem}. Choose another --output, or pass --overwrite.")


@contextmanager
def open_output(
    name: str, table: Table, task: Task | None, *, overwrite: bool, with_replies: bool = False
) -> Iterator[Output]:
    """`name` "-" is standard output. `with_replies` makes `earlier_outcomes` work for CSV."""
    path = Path(name)
    if (suffix := path.suffix.lower()) in _OTHER_FORMATS:
        raise ScorerError(f"Cannot write {suffix} files. End --output in .jsonl or .csv.")
    if path.is_file() and Path(table.file.path).is_file() and path.samefile(table.file.path):
        raise ScorerError(f"{path} is the input. Choose another --output.")
    labels = task.fixed_labels() if task else None
    form = Csv(table.columns, labels, with_replies) if suffix == ".csv" else JsonLines()
    created = name != "-" and not path.exists()
    with _writing(path):
        file = io.FileIO(os.dup(sys.stdout.fileno()), "w") if name == "-" else io.FileIO(path, "a")
    with file:
        _lock(path, file)
        try:
            output = Output(path, file, form, table, task)
            if not overwrite:
                output.take_over()
            yield output
            if _is_plain_file(path):
                with _writing(path):
                    os.fsync(file.fileno())
        finally:
            if created and not os.fstat(file.fileno()).st_size:
                path.unlink(missing_ok=True)


def _is_plain_file(path: Path) -> bool:
    """/dev/stdout may lead to a file, but has no folder in which to keep a state."""
    return str(path) != "-" and path.is_file() and str(path.parent) not in ("/dev", "/dev/fd")


def _lock(path: Path, file: io.FileIO) -> None:
    if sys.platform != "win32" and _is_plain_file(path):
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ScorerError(f"Another job is writing {path}.") from None
        except OSError:
            pass  # Some network file systems have no locks.


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ScorerError(f"Cannot write {path}: {error.strerror}.") from None
