"""scorer init"""

import shlex
from pathlib import Path

import click

from scorer.cli import options
from scorer.errors import quoted
from scorer.tables.input_file import InputFile


@click.command()
@options.input_file
@click.option(
    "--text",
    "texts",
    multiple=True,
    default=["text"],
    help="The column to classify. May be repeated. Default: text.",
)
@click.option(
    "--label", cls=options.Once, default="label", help="The labels' column. Default: label."
)
@click.option(
    "--shots",
    type=click.IntRange(0, 256),
    default=0,
    help="Copy this many rows into the task as examples, spread over the labels.",
)
@options.task_output
@options.overwrite_task
def command(
    file: InputFile, texts: tuple[str, ...], label: str, shots: int, output: Path, overwrite: bool
) -> None:
    """Write a task from a labelled file. It needs no model.

    Example: scorer init tickets.csv --text text --label label --output router.toml
    """
    from scorer.datasets.init_task import initial_task
    from scorer.runtime.files import write_whole
    from scorer.tables.table import open_table

    options.check_output(output, "--output", [file.path], overwrite)
    columns = list(dict.fromkeys(texts))
    with open_table(file, [*columns, label]) as table:
        initial = initial_task(table, columns, label, shots, file.seed)
    write_whole(output, initial.text.encode())

    counts = initial.counts
    rarest = min(counts, key=counts.__getitem__)
    click.echo(
        f"Wrote {output}, with {len(counts):,} labels from {sum(counts.values()):,} rows. The "
        f"rarest, {quoted(rarest)}, has {counts[rarest]:,}."
    )
    if initial.skipped:
        click.echo(f"Rows passed over for want of a text or a label: {initial.skipped.total():,}.")
        for cause, count in initial.skipped.most_common(3):
            click.echo(f"  {count:,}: {cause}")
    fitting = ["scorer", "calibrate", file.path, "--task", str(output), "--output", "fitted.toml"]
    click.echo(f"Next: {shlex.join(fitting + options.reading_flags(file))}")
