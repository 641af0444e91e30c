"""A whole job: skips what is done, scores the rest, writes it and shows progress."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from tqdm import tqdm

from scorer.errors import ScorerError
from scorer.jobs.backend import Backend, Outcome
from scorer.jobs.openai_batch import BatchRequests, is_openai_batch
from scorer.jobs.output import Output
from scorer.jobs.pipeline import FailedOnRow, answer_rows
from scorer.jobs.work import Scoring, Work
from scorer.protocol.api import Score
from scorer.tables.table import Row, Table
from scorer.tables.watch import InputChanged
from scorer.tasks.task import Task

log = logging.getLogger(__name__)

_ROWS_TO_SHOW_GUARD = 4  # More than one, since a row may be an error.


def run_job(
    backend: Backend,
    task: Task | None,
    table: Table,
    output: Output | None = None,
    observe: Callable[[Row, Outcome], None] | None = None,
    *,
    retry_errors: bool = False,
    keep_going: bool = False,
) -> None:
    """`observe` sees every row in order, those of an earlier run too."""
    if task := output.task if output else task:
        task.check_fitted_on(backend.served)
    if output:
        output.begin(backend.served)
    join = output.state.fallback_separator if output else None
    is_batch_file = task is None and is_openai_batch(table)
    work: Work[Any] = BatchRequests(join) if is_batch_file else Scoring(task, join)
    guard = output.state.guard if output else None

    def check_guard(digest: str) -> None:
        """A running service takes up a new probe at once."""
        nonlocal guard
        if guard not in (None, digest):
            raise ScorerError(
                "The guard has changed since the job began: it has another probe, fit or "
                "threshold. Serve the first again, or start anew with --overwrite or another "
                "--output."
            )
        if output and not guard:
            output.update_state(guard=digest)
        guard = digest

    def answer(
        rows: Iterable[Row], total: int, done: int = 0
    ) -> Generator[tuple[Row, Any], None, None]:
        with (
            progress(total, done) as bar,
            closing(answer_rows(backend, work, rows, keep_going)) as answered,
        ):
            for row, outcome in answered:
                if task and isinstance(outcome, Score) and outcome.guard:
                    check_guard(outcome.guard)
                yield row, outcome
                bar.update()

    done = 0
    if output:
        if done := output.tally.rows:
            log.warning("Resuming: %s of %s rows are done.", f"{done:,}", f"{table.size:,}")
        if output.state.unchecked_from:
            log.warning(
                "An earlier scorer wrote them, with tokens or weights that may differ. They are "
                "scored once more, and replaced where the answer changes."
            )
            with _saying_what_next(table, output):
                output.recheck(lambda rows: answer(rows, done - output.tally.errors))
        if (errors := output.tally.errors) and retry_errors:
            log.warning("Scoring again the rows that failed: %s.", f"{errors:,}")
            with _saying_what_next(table, output):
                output.redo_errors(lambda rows: answer(rows, errors))
        elif errors:
            log.warning("Rows that failed: %s. --retry-errors scores them again.", f"{errors:,}")
        if guard and done == table.size:  # No new row would show that the guard is another.
            with _saying_what_next(table, None):
                list(answer(islice(table.rows(), _ROWS_TO_SHOW_GUARD), _ROWS_TO_SHOW_GUARD))
        if observe:
            for outcome, row in zip(output.earlier_outcomes(), table.rows(), strict=False):
                observe(row, outcome)
    with (
        _saying_what_next(table, output),
        closing(answer(islice(table.rows(), done, None), table.size, done)) as answered,
    ):
        for row, outcome in answered:
            if output:
                output.write(row, outcome)
            if observe:
                observe(row, outcome)


@contextmanager
def _saying_what_next(table: Table, output: Output | None) -> Iterator[None]:
    try:
        yield
    except ScorerError as error:
        said = [error.message]
        if output and output.resumable and output.tally.rows:
            written = f"{output.tally.rows:,} of {table.size:,} rows are written"
            said.append(
                f"{written}, all from the file as it was. Put that back to go on, or pass "
                "--overwrite to score the new one."
                if isinstance(error, InputChanged)
                else f"{written}; the same command resumes."
            )
        if isinstance(error, FailedOnRow):
            said.append("If that row always fails, --keep-going counts it as an error.")
        raise ScorerError(" ".join(said)) from None


def progress(total: int, done: int = 0) -> Any:
    """A bar to `update` after each row. It is drawn only on a terminal."""
    layout = "{bar} {n_fmt}/{total_fmt}, {rate_noinv_fmt}, {remaining} left"
    size = {"ncols": 72, "nrows": 24}  # tqdm draws nothing on a terminal that reports no size.
    return tqdm(total=total, initial=done, unit=" rows", bar_format=layout, disable=None, **size)
