"""A job's output file: checked before the model loads, then appended to a row at a time."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from scorer.api import ServedModel
from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.forms import Form, output_forms
from scorer.jobs.output_file import OutputFile, open_output_file
from scorer.jobs.state import read_state, state_of, write_state
from scorer.jobs.tally import Tally
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

log = logging.getLogger(__name__)


class _Line(NamedTuple):
    row: int
    start: int
    record: bytes
    error: str | None

    @property
    def end(self) -> int:
        return self.start + len(self.record)


class Output:
    """Progress is read from the output itself, so the two cannot disagree after a crash."""

    def __init__(
        self, file: OutputFile, forms: list[Form], table: Table, task: Task | None
    ) -> None:
        self.tally = Tally()
        self.resumable = file.is_plain
        self._file, self._path, self._table = file, file.path, table
        self._forms, self._form = forms, forms[0]
        self.task = task
        self._state = state_of(table, task)
        self._last: _Line | None = None
        self._torn_row: int | None = None

    def take_over(self) -> None:
        """Accepts what is already in the file as this job's, or refuses."""
        if not self.resumable or not self._file.size():
            return
        if (found := read_state(self._path)) is None:
            raise self._refusal("already exists, with no record of a job that could resume")
        if self.task and self.task.probe and found.task_sha256 != self._state.task_sha256:
            # A job that began before guards had probes goes on with its question.
            self.task = self.task.without_probe()
            self._state = state_of(self._table, self.task)
        if found.task_sha256 != self._state.task_sha256:
            raise self._refusal("was written with another task")
        sample = self._state.sample
        if replace(found, model="", precision=None, rows=None, sample=sample) != self._state:
            raise self._refusal("was written from another input")
        if (old := found.sample) != sample:
            how = f"--limit {old.limit} --seed {old.seed}" if old else "no --limit"
            raise self._refusal(f"was written with {how}", "Do the same")
        if found.rows != self._table.total:
            self._table.skip_valueless_rows()
        with self._path.open("rb") as file:
            head = file.read(max(len(form.header) for form in self._forms))
        self._form = next((f for f in self._forms if head.startswith(f.header)), self._form)
        self._state = found
        self._count()

    def finished_by(self) -> str | None:
        """The model's name, if every row has its line."""
        return self._state.model if self.tally.rows == self._table.size else None

    def begin(self, model: ServedModel) -> None:
        """The first step that changes the file."""
        began = ServedModel(self._state.model, self._state.precision)
        if self._last and model.differs_from(began):
            what = "in another precision" if model.name == began.name else "by another model"
            raise self._refusal(f"was written {what}: {began}, not {model}", "Serve the first")
        if self._last and bool(model.precision) != bool(began.precision):
            log.warning("Cannot tell whether the precision is the one that the job began with.")
        if self._torn_row:
            log.warning("Row %d was cut short, so it is scored again.", self._torn_row)
        if self.resumable:  # Old rows must be gone before the state is new.
            self._file.cut(self._last.end if self._last else 0)
        if self._last:
            self._file.append(self._form.missing_end(self._last.record))
            return
        if self.resumable:
            state = replace(self._state, model=model.name, precision=model.precision)
            with self._file.writing():
                write_state(self._path, replace(state, rows=self._table.total))
        self._file.append(self._form.header)

    def redo_errors(
        self, answer: Callable[[Iterable[Row]], Generator[tuple[Row, Any], None, None]]
    ) -> None:
        """Replaces the lines of the rows that failed. Every other byte stays."""
        ahead, behind = self._lines(), self._lines()
        pairs = zip(ahead, self._table.rows(), strict=False)
        failed = (line for line in behind if line.error is not None)
        with (
            self._file.splicing() as splice,
            closing(ahead),  # Windows cannot replace a file that is still being read.
            closing(behind),
            closing(answer(row for line, row in pairs if line.error is not None)) as answered,
        ):
            for (row, outcome), line in zip(answered, failed, strict=False):
                splice(line.start, line.end, self._form.line(row, outcome))
        self._count()

    def earlier_outcomes(self) -> Iterator[Outcome]:
        for line in self._lines() if self.tally.rows else ():
            try:
                yield self._form.outcome(line.record)
            except ValueError:
                raise self._edited(line.row) from None

    def write(self, row: Row, outcome: Any) -> None:
        self._file.append(self._form.line(row, outcome))
        self.tally.add(row.number, outcome.message if isinstance(outcome, ScorerError) else None)

    def _count(self) -> None:
        self.tally = Tally()
        for line in self._lines():
            self.tally.add(line.row, line.error)
            self._last = line

    def _lines(self) -> Generator[_Line, None, None]:
        """Leaves out a last line that a crash cut short, and refuses any other damage."""
        header, numbers = self._form.header, self._table.numbers()
        with self._path.open("rb") as file:
            if not header.startswith(file.read(len(header))):
                raise self._refusal("was edited, or written by another command, in its header")
            for index, (start, record) in enumerate(self._form.records(file)):
                number = next(numbers, self._table.total + 1)
                try:
                    row, error = self._form.mark(record)
                except ValueError:
                    due = islice(self._table.rows(), index, None)
                    if not file.read(1) and self._form.is_torn(record, due):
                        self._torn_row = number
                        return
                    raise self._edited(number) from None
                if row != number:
                    raise self._edited(number)
                yield _Line(number, start, record, error)

    def _edited(self, row: int) -> ScorerError:
        return self._refusal(
            f"was edited, or written by another command, at row {row}",
            "Mend that row, as by closing a stray quote, or delete it and all after it",
        )

    def _refusal(self, problem: str, remedy: str | None = None) -> ScorerError:
        choose = f"{remedy}, or choose" if remedy else "Choose"
        return ScorerError(
            f"{self._path} {problem}. {choose} another --output, or pass --overwrite."
        )


@contextmanager
def open_output(
    name: str, table: Table, task: Task | None, *, overwrite: bool, with_replies: bool = False
) -> Iterator[Output]:
    """`name` "-" is standard output. `with_replies` keeps whole scores in a CSV."""
    path = Path(name)
    forms = output_forms(path, table, task, with_replies)
    if path.is_file() and Path(table.file.path).is_file() and path.samefile(table.file.path):
        raise ScorerError(f"{path} is the input. Choose another --output.")
    with open_output_file(name) as file:
        output = Output(file, forms, table, task)
        if not overwrite:
            output.take_over()
        yield output
