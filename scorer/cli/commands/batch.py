"""scorer batch"""

from contextlib import ExitStack

import click

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.errors import counted
from scorer.tables.input_file import InputFile


@click.command()
@options.input_file
@click.option(
    "--output",
    "-o",
    required=True,
    help="JSON Lines, unless it ends in .csv or .xlsx. - is stdout.",
)
@click.option(
    "--task",
    "task_name",
    cls=options.Once,
    help=f"{options.TASK_HELP} Default: rows are requests.",
)
@options.overwrite_output
@options.retry_errors
@options.keep_going
@options.concurrency
@click.option("--ray", metavar="ADDRESS", help="Load --model on this Ray cluster, or on `local`.")
@click.option("--workers", type=click.IntRange(1), help="Engines to run with --ray. Default: 1.")
@target_options
def command(
    file: InputFile,
    output: str,
    task_name: str | None,
    overwrite: bool,
    retry_errors: bool,
    keep_going: bool,
    concurrency: int,
    ray: str | None,
    workers: int | None,
    target: Target,
) -> None:
    """Score every row of a file.

    INPUT is JSON Lines, JSON, CSV, TSV, Parquet or xlsx, or - for standard input. It may be an
    OpenAI Batch file. After an interruption, the same command resumes.

    Example: scorer batch reviews.csv --task sentiment.toml --output scores.csv
    """
    from scorer.jobs.backend import Backend, ServiceBackend
    from scorer.jobs.driver import run_job
    from scorer.jobs.items import open_rows
    from scorer.jobs.open_output import open_output
    from scorer.jobs.ray.cluster import ray_backend

    if workers and not ray:
        raise click.UsageError("--workers needs --ray.")
    if ray and (target.url or not target.model):
        raise click.UsageError("With --ray, each worker loads --model. Give that, and no --url.")
    task = options.named_task(task_name, target) if task_name is not None else None
    with ExitStack() as stack:
        table = stack.enter_context(open_rows(file, task))
        written = stack.enter_context(open_output(output, table, task, overwrite=overwrite))
        backend: Backend
        if ray and target.model:
            backend = stack.enter_context(ray_backend(ray, target.model, workers or 1, concurrency))
        else:
            backend = ServiceBackend(stack.enter_context(target.reach()), concurrency)
        run_job(backend, task, table, written, retry_errors=retry_errors, keep_going=keep_going)
    for line in written.tally.warning_lines():
        click.echo(line, err=True)
    written.tally.raise_for_errors()
    click.echo(f"Scored {counted(written.tally.rows, 'row')}, with no errors.", err=True)
