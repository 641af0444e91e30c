"""A whole job: skips what is done, scores the rest, writes it and shows progress."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice

from scorer.errors import ScorerError
from scorer.jobs.backend import Backend, Outcome
from scorer.jobs.output import Output
from scorer.jobs.pipeline import score_rows
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

log = logging.getLogger(__name__)


def run_job(
    backend: Backend,
    task: Task | None,
    table: Table,
    output: Output | None = None,
    observe: Callable[[Row, Outcome], None] | None = None,
) -> None:
    """`observe` sees every row in order, those of an earlier run too."""
    if task:
        task.check_fitted_on(backend.model)
    done = 0
    if output:
        output.begin(backend.model)
        if done := output.tally.rows:
            log.warning("Resuming: %s of %s rows are done.", f"{done:,}", f"{table.size:,}")
        if observe:
            for outcome, row in zip(output.earlier_outcomes(), table.rows(), strict=False):
                observe(row, outcome)
    try:
        with (
            progress(table.size, done) as advance,
            closing(score_rows(backend, task, islice(table.rows(), done, None))) as scored,
        ):
            for row, outcome in scored:
                if output:
                    output.write(row, outcome)
                if observe:
                    observe(row, outcome)
                advance()
    except ScorerError as error:
        if not (output and output.resumable and output.tally.rows):
            raise
        raise ScorerError(
            f"{error.message} {output.tally.rows:,} of {table.size:,} rows are written; the same "
            "command resumes."
        ) from None


@contextmanager
def progress(total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each row. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.text import Text

    class Rate(bars.ProgressColumn):
        def render(self, task: bars.Task) -> Text:
            return Text(f"{task.speed:,.1f} rows/s" if task.speed else "")

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        Rate(),
        bars.TimeRemainingColumn(),
        "left",
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        line = bar.add_task("", total=total, completed=done)
        yield lambda: bar.advance(line)
