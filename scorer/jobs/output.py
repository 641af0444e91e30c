"""A job's output file: checked before the model loads, then appended to a row at a time."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import convert
from msgspec.structs import replace

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.migration import migrate
from scorer.jobs.output_file import OutputFile
from scorer.jobs.state import STATE_VERSION, State, image_digests, read_state, state_of, write_state
from scorer.jobs.tally import Tally
from scorer.jobs.writers import Writer
from scorer.protocol.api import Notice, Score, ServedModel
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

log = logging.getLogger(__name__)

Answer = Callable[[Iterable[Row]], Generator[tuple[Row, Any], None, None]]
_OLD_COPY = ".before-upgrade"


class _Line(NamedTuple):
    row: int
    start: int
    record: bytes
    error: str | None
    warnings: list[Notice]

    @property
    def end(self) -> int:
        return self.start + len(self.record)


class Output:
    """Progress is read from the output itself, so the two cannot disagree after a crash."""

    def __init__(
        self, name: Path, file: OutputFile, writers: list[Writer], table: Table, task: Task | None
    ) -> None:
        """`name` is what the user asked for. For a workbook, `file` is another."""
        self._name = name
        self.tally = Tally()
        self.resumable = file.is_plain
        self._file, self._path, self._table = file, file.path, table
        self._writers, self._writer = writers, writers[0]
        self.task = task
        self.state = state_of(table, task)
        if self.resumable and task and task.image_columns:
            self.state = replace(self.state, images=image_digests(table, task.image_columns))
        self._last: _Line | None = None
        self._torn_row: int | None = None
        self._misread_from: int | None = None  # The first row that was then read otherwise.

    def resume(self) -> None:
        """Accepts what is already in the file as this job's, or refuses."""
        if not self.resumable or not self._file.size():
            return
        if (found := read_state(self._path)) is None:
            raise self._refusal("already exists, with no record of a job that could resume")
        if found.task_sha256 != self.state.task_sha256:
            self._keep_to_question()
        found, self._misread_from = migrate(found, self.state, self._table)
        self._check_same_job(found)
        if self._misread_from != 1:
            with self._path.open("rb") as file:
                head = file.read(max(len(writer.header) for writer in self._writers))
            self._writer = next(
                (f for f in self._writers if head.startswith(f.header)), self._writer
            )
            self._count()
        if self._last:
            self._check_same_images(found)
            self.state = replace(found, images=self.state.images)
        if self.tally.warnings["unfitted_guard"] == self.tally.rows - self.tally.errors > 0:
            self._keep_to_question()

    def _keep_to_question(self) -> None:
        """A guard's job that no probe has answered goes on without one."""
        if self.task:
            self.task = self.task.without_probe()
            self.state = replace(self.state, task_sha256=self.task.digest())

    def _check_same_job(self, found: State) -> None:
        now = self.state
        if found.task_sha256 != now.task_sha256:
            raise self._refusal("was written with another task")
        if found.threshold != now.threshold:
            had = "no threshold" if found.threshold is None else f"threshold = {found.threshold}"
            raise self._refusal(f"was written with {had} in the task", "Put that back")
        if any(getattr(found, n) != getattr(now, n) for n in ("input_sha256", "sheet", "encoding")):
            raise self._refusal("was written from another input")
        if (old := found.sample) != now.sample:
            how = f"--limit {old.limit} --seed {old.seed}" if old else "no --limit"
            raise self._refusal(f"was written with {how}", "Do the same")

    def _check_same_images(self, found: State) -> None:
        if found.images in (b"", self.state.images):
            return
        for index, line in enumerate(self._lines()):
            if line.error is None and found.images_at(index) != self.state.images_at(index):
                problem = f"was written from another image in row {line.row}"
                raise self._refusal(problem, "Put that back")

    def is_finished(self) -> bool:
        return self.tally.rows == self._table.size and self.state.unchecked_from is None

    def begin(self, model: ServedModel) -> None:
        """The first step that changes the file."""
        began = self.state.served
        if self._last and model.differs_from(began):
            what = "in another precision" if model.name == began.name else "by another model"
            what = "by other weights" if model.has_other_weights(began) else what
            raise self._refusal(f"was written {what}: {began}, not {model}", "Serve the first")
        if self._misread_from:
            log.warning(
                "The input is now read otherwise from row %d on, so those rows are scored again. "
                "%s has the output as it was.",
                self._misread_from,
                self._file.keep_copy(_OLD_COPY),
            )
        if self._torn_row:
            log.warning("Row %d was cut short, so it is scored again.", self._torn_row)
        if self.resumable:  # Old rows must be gone before the state is new.
            self._file.cut(self._last.end if self._last else 0)
        self._misread_from = None
        if not self._last:
            self._record(model)
            self._file.append(self._writer.header)
            return
        self._file.append(self._writer.missing_end(self._last.record))
        if began.fingerprint is None:
            self._record(model, unchecked_from=1)  # Nothing says how those rows were scored.
        elif self.state.images:
            self.update_state()  # Rows that are still to score may have new ones.

    def _record(self, model: ServedModel, **fields: Any) -> None:
        self.update_state(
            version=STATE_VERSION,
            model=model.name,
            precision=model.precision,
            fingerprint=model.fingerprint,
            rows=self._table.total,
            **fields,
        )

    def update_state(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)
        if self.resumable:
            write_state(self._path, self.state)

    def recheck(self, answer: Answer) -> None:
        """Scores the unchecked rows again, and replaces the lines of those whose answer differs."""
        start = self.state.unchecked_from or 0
        reached, changed, stop = start, 0, None

        def is_unchecked(line: _Line) -> bool:
            return line.row >= start and line.error is None

        with self._file.splicing() as splice, self._again(is_unchecked, answer) as answered:
            try:
                for line, row, outcome in answered:
                    if not self._agrees(line, outcome):
                        self._file.keep_copy(_OLD_COPY)
                        splice(line.start, line.end, self._writer.line(row, outcome))
                        changed += 1
                    reached = row.number + 1
            except (ScorerError, KeyboardInterrupt) as error:
                stop = error  # The state may move on only once the new lines are in place.
        self.update_state(unchecked_from=reached if stop else None)
        if changed:
            said = f"Rows whose answer changed: {changed:,}."
            log.warning("%s %s%s has the output as it was.", said, self._path, _OLD_COPY)
        if stop:
            raise stop
        self._count()

    def _agrees(self, line: _Line, outcome: Any) -> bool:
        try:
            return not isinstance(outcome, ScorerError) and self._writer.agrees(
                line.record, outcome
            )
        except (ValueError, LookupError, TypeError):  # An edit has left no answer to compare.
            return False

    def redo_errors(self, answer: Answer) -> None:
        """Replaces the lines of the rows that failed. Every other byte stays."""
        with (
            self._file.splicing() as splice,
            self._again(lambda line: line.error is not None, answer) as answered,
        ):
            for line, row, outcome in answered:
                splice(line.start, line.end, self._writer.line(row, outcome))
        self._count()

    @contextmanager
    def _again(
        self, is_wanted: Callable[[_Line], bool], answer: Answer
    ) -> Iterator[Iterator[tuple[_Line, Row, Any]]]:
        """Gives each wanted line with its row and a new answer."""
        # They are closed, since Windows cannot replace a file that is still being read.
        with closing(self._lines()) as ahead, closing(self._lines()) as behind:
            pairs = zip(ahead, self._table.rows(), strict=False)
            with closing(answer(row for line, row in pairs if is_wanted(line))) as answered:
                lines = filter(is_wanted, behind)
                yield ((line, *pair) for pair, line in zip(answered, lines, strict=False))

    def earlier_outcomes(self) -> Iterator[Outcome]:
        for line in self._lines() if self.tally.rows else ():
            try:
                yield self._writer.outcome(line.record)
            except ValueError:
                raise self._edited(line.row) from None

    def write(self, row: Row, outcome: Any) -> None:
        self._file.append(self._writer.line(row, outcome))
        if isinstance(outcome, ScorerError):
            self.tally.add(row.number, outcome.message)
        elif isinstance(outcome, Score):
            self.tally.add(row.number, None, outcome.warnings)
        else:  # The body of a response in a Batch file.
            self.tally.add(row.number, None, convert(outcome.get("warnings", []), list[Notice]))

    def _count(self) -> None:
        self.tally = Tally()
        for line in self._lines():
            self.tally.add(line.row, line.error, line.warnings)
            self._last = line

    def _lines(self) -> Generator[_Line, None, None]:
        """Leaves out a last line that a crash cut short, and refuses any other damage."""
        header, numbers = self._writer.header, self._table.numbers()
        with self._path.open("rb") as file:
            if not header.startswith(file.read(len(header))):
                raise self._refusal("was edited, or written by another command, in its header")
            for index, (start, record) in enumerate(self._writer.records(file)):
                number = next(numbers, self._table.total + 1)
                if number == self._misread_from:
                    return
                try:
                    row, error, warnings = self._writer.mark(record)
                except ValueError:
                    due = islice(self._table.rows(), index, None)
                    if not file.read(1) and self._writer.is_torn(record, due):
                        self._torn_row = number
                        return
                    raise self._edited(number) from None
                if row != number:
                    raise self._edited(number)
                yield _Line(number, start, record, error, warnings)

    def _edited(self, row: int) -> ScorerError:
        return self._refusal(
            f"was edited, or written by another command, at row {row}",
            "Mend that row, as by closing a stray quote, or delete it and all after it",
        )

    def _refusal(self, problem: str, remedy: str | None = None) -> ScorerError:
        choose = f"{remedy}, or choose" if remedy else "Choose"
        return ScorerError(
            f"{self._name} {problem}. {choose} another --output, or pass --overwrite."
        )
