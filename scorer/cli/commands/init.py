"""scorer init"""

import shlex
from pathlib import Path

import click

from scorer.cli.job_options import Once, input_options, reading_flags
from scorer.cli.task_output import check_task_output, replace_option, task_output_option
from scorer.errors import quoted
from scorer.tables.input_file import InputFile


@click.command()
@input_options
@click.option(
    "--text",
    "texts",
    multiple=True,
    default=["text"],
    help="The column to classify. May be repeated. Default: text.",
)
@click.option("--label", cls=Once, default="label", help="The labels' column. Default: label.")
@click.option(
    "--shots",
    type=click.IntRange(0, 256),
    default=0,
    help="Copy this many rows into the task as examples, spread over the labels.",
)
@task_output_option
@replace_option
def command(
    file: InputFile, texts: tuple[str, ...], label: str, shots: int, output: Path, overwrite: bool
) -> None:
    """Write a task from a labelled file. It needs no model.

    Example: scorer init tickets.csv --text text --label label --output router.toml
    """
    from scorer.evaluation.starter import starter_task
    from scorer.tables.table import open_table
    from scorer.tasks.files import write_task_text

    check_task_output(output, file, overwrite)
    columns = list(dict.fromkeys(texts))
    with open_table(file, [*columns, label]) as table:
        starter = starter_task(table, columns, label, shots, file.seed)
    write_task_text(starter.text, output)

    counts = starter.counts
    rarest = min(counts, key=counts.__getitem__)
    click.echo(
        f"Wrote {output}, with {len(counts):,} labels from {sum(counts.values()):,} rows. The "
        f"rarest, {quoted(rarest)}, has {counts[rarest]:,}."
    )
    if starter.skipped:
        click.echo(f"Rows passed over for want of a text or a label: {starter.skipped.total():,}.")
        for cause, count in starter.skipped.most_common(3):
            click.echo(f"  {count:,}: {cause}")
    fitting = ["scorer", "calibrate", file.path, "--task", str(output), "--output", "fitted.toml"]
    click.echo(f"Next: {shlex.join(fitting + reading_flags(file))}")
