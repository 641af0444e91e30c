"""scorer pick"""

from pathlib import Path

import click

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.errors import ScorerError, counted
from scorer.tables.input_file import InputFile


@click.command()
@options.input_file
@click.option("--task", "task_name", cls=options.Once, required=True, help=options.TASK_HELP)
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The rows to label, as .csv or .xlsx.",
)
@click.option(
    "--rows", "count", type=click.IntRange(1, 10_000), default=50, help="How many. Default: 50."
)
@options.overwrite_task
@options.keep_going
@options.concurrency
@target_options
def command(
    file: InputFile,
    task_name: str,
    output: Path,
    count: int,
    overwrite: bool,
    keep_going: bool,
    concurrency: int,
    target: Target,
) -> None:
    """Pick the rows of an unlabelled file that are most worth labelling next.

    Example: scorer pick inbox.csv --task fitted.toml --output next.csv
    """
    from scorer.jobs.backend import ServiceBackend
    from scorer.jobs.csv_writer import CsvWriter
    from scorer.jobs.driver import progress
    from scorer.jobs.items import open_rows
    from scorer.jobs.pipeline import answer_rows
    from scorer.jobs.work import Scoring
    from scorer.jobs.workbook import workbook_of
    from scorer.jobs.writers import WORKBOOK, layouts_for
    from scorer.runtime.files import write_whole
    from scorer.tasks.rerank import ONLY_RANKS
    from scorer.training.picking import Picker

    if (suffix := output.suffix.lower()) not in (".csv", WORKBOOK):
        raise click.UsageError("End --output in .csv or .xlsx.")
    options.check_output(output, "--output", [file.path, task_name], overwrite)
    picker = Picker(task := options.named_task(task_name, target), count)
    if task.ranks():
        raise ScorerError(ONLY_RANKS)
    with open_rows(file, task) as table:
        if not (total := sum(map(Picker(task, count).is_wanted, table.rows()))):
            raise ScorerError(f"Every row of {file.name} has a label already.")
        with target.reach() as address, progress(total) as bar:
            task.check_fitted_on((service := ServiceBackend(address, concurrency)).served)
            rows = filter(picker.is_wanted, table.rows())
            for row, outcome in answer_rows(service, Scoring(task), rows, keep_going):
                picker.add(row, outcome)
                bar.update()
    gold = [c for name, each in task.outputs.items() for c in each.gold_columns(name)]
    empty = [column for column in gold or [task.label or "label"] if not table.has(column)]
    layout = layouts_for([*table.columns, *empty], task, with_replies=False)[0]
    if picked := picker.picked():
        writer = CsvWriter(layout)
        lines = (writer.line(*pair) for pair in picked)
        write_whole(
            output,
            workbook_of(layout, picked) if suffix == WORKBOOK else writer.header + b"".join(lines),
        )
        click.echo(f"Wrote {output}, with {counted(len(picked), 'row')} to label, of {total:,}.")
    picker.tally.raise_for_errors()
