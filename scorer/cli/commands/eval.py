"""scorer eval"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.errors import ScorerError
from scorer.protocol.api import LabelsAre
from scorer.tables.input_file import InputFile

if TYPE_CHECKING:
    from scorer.jobs.backend import ServiceBackend
    from scorer.jobs.state import State

_UNCHECKED = (
    "These are an earlier scorer's answers, whose tokens could be wrong. With a service or "
    "--model, the same command checks them and replaces those that differ."
)


@click.command()
@options.input_file
@click.option("--task", "task_name", cls=options.Once, required=True, help=options.TASK_HELP)
@click.option("--label", help="The gold column. Default: the task's `label`.")
@options.labels_are
@click.option("--positive", help="Which of two labels recall is about. Default: the second.")
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as one JSON object.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML page."
)
@click.option(
    "--output", "-o", help="Keep the scores here, as `batch` does. A finished one needs no service."
)
@options.overwrite_output
@options.retry_errors
@options.keep_going
@options.concurrency
@target_options
def command(
    file: InputFile,
    task_name: str,
    label: str | None,
    labels_are: LabelsAre | None,
    positive: str | None,
    as_json: bool,
    report: Path | None,
    output: str | None,
    overwrite: bool,
    retry_errors: bool,
    keep_going: bool,
    concurrency: int,
    target: Target,
) -> None:
    """Score a labelled file and print metrics.

    Example: scorer eval reviews.csv --task sentiment.toml --report report.html
    """
    from scorer.datasets.relevance import Graded, open_graded
    from scorer.datasets.tagged import Parts, open_parts
    from scorer.jobs.driver import run_job
    from scorer.jobs.open_output import open_output

    if output == "-":
        raise click.UsageError("The metrics go to standard output, so --output needs a file.")
    if retry_errors and not output:
        raise click.UsageError("--retry-errors needs the --output of the earlier run.")
    if report:
        others = [file.path, task_name, output]
        options.check_output(report, "--report", others, overwrite or _is_report(report))
    task = options.named_task(task_name, target)
    with ExitStack() as stack:
        parts: Parts | Graded
        if task.ranks():
            parts = stack.enter_context(open_graded(file, task, label, labels_are))
            table = parts.table
        else:
            table, _, parts = stack.enter_context(open_parts(file, task, label, labels_are))
        written = None
        if output:
            written = stack.enter_context(
                open_output(output, table, task, overwrite=overwrite, with_replies=True)
            )
        # After the checks, since scikit-learn is slow to import.
        from scorer.cli.results import by_output, evaluation_text
        from scorer.evaluation.parts import evaluations_of, observer, whole_summary
        from scorer.evaluation.report import report_page

        evaluations = evaluations_of(parts, positive)
        observe = observer(evaluations)
        wants_more = written and retry_errors and written.tally.errors
        finished = written.state if written and written.is_finished() and not wants_more else None
        if service := _service(stack, target, concurrency, finished):
            run_job(
                service,
                task,
                table,
                written,
                observe,
                retry_errors=retry_errors,
                keep_going=keep_going,
            )
        elif written:
            click.echo(f"{output} has every row, so nothing is scored.", err=True)
            if written.state.version == 1:
                click.echo(_UNCHECKED, err=True)
            for outcome, row in zip(written.earlier_outcomes(), table.rows(), strict=True):
                observe(row, outcome)

    scored_by = service or finished
    model = scored_by.served.name if scored_by else ""
    summaries = {name: each.summary(model) for name, each in evaluations.items()}
    if as_json:
        click.echo(msgspec.json.encode(whole_summary(summaries)))
    else:
        click.echo(by_output({n: evaluation_text(e, summaries[n]) for n, e in evaluations.items()}))
    if report:
        try:
            page = report_page(evaluations, summaries, task, task_name)
            report.write_text(page, "utf-8", errors="replace")
        except OSError as error:
            raise ScorerError(f"Cannot write {report}: {error.strerror}.") from None
    for evaluation in evaluations.values():
        evaluation.tally.raise_for_errors()


def _service(
    stack: ExitStack, target: Target, concurrency: int, finished: "State | None"
) -> "ServiceBackend | None":
    """None if the scores are all there. A service that answers must still have their model."""
    from scorer.jobs.backend import ServiceBackend

    is_named = finished and target.model == finished.model and not target.url
    if finished and is_named and finished.version > 1 and not finished.fingerprint:
        return None  # Loading it would show no more than its name does.
    try:
        return ServiceBackend(stack.enter_context(target.reach()), concurrency)
    except ScorerError as error:
        if finished and error.code == "no_service":
            return None
        raise


def _is_report(path: Path) -> bool:
    """An earlier report is replaced, so that the same command can run again."""
    if not path.is_file():
        return True  # Such as /dev/stdout, where nothing is lost.
    with path.open("rb") as file:
        return b'<meta name="generator" content="scorer">' in (head := file.read(500)) or not head
