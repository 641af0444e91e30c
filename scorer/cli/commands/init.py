"""scorer init"""

import shlex
from pathlib import Path

import click

from scorer.cli import options
from scorer.errors import counted, quoted
from scorer.tables.input_file import InputFile


@click.command()
@options.input_file
@click.option(
    "--text",
    "texts",
    multiple=True,
    help="The column to classify. May be repeated. Default: text, unless there are images.",
)
@click.option(
    "--image",
    "images",
    multiple=True,
    help="A column of images, or of their paths. May be repeated. A folder as INPUT needs none.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    help="A column with one label for each row. May be repeated. Default: label.",
)
@click.option(
    "--tags",
    multiple=True,
    help="A column with any number of tags for each row, or with a yes or no for one tag. May be "
    "repeated.",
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
    file: InputFile,
    texts: tuple[str, ...],
    images: tuple[str, ...],
    labels: tuple[str, ...],
    tags: tuple[str, ...],
    shots: int,
    output: Path,
    overwrite: bool,
) -> None:
    """Write a task from a labelled file or folder. It needs no model.

    A folder has images, in a subfolder for each label.

    Example: scorer init tickets.csv --text text --label label --output router.toml
    """
    from scorer.datasets.init_task import initial_task
    from scorer.runtime.files import write_whole
    from scorer.tables.table import open_table

    options.check_output(output, "--output", [file.path], overwrite)
    labels = labels or (() if tags else ("label",))
    images = images or (("image",) if Path(file.path).is_dir() else ())
    texts = texts or (() if images else ("text",))
    read, seen, one_of, many_of = (list(dict.fromkeys(c)) for c in (texts, images, labels, tags))
    with open_table(file, [*read, *seen, *one_of, *many_of]) as table:
        initial = initial_task(table, read, seen, one_of, many_of, shots)
    write_whole(output, initial.text.encode())

    said = {name: _summary(n, name in initial.tagged) for name, n in initial.counts.items()}
    if len(said) == 1 and not tags:
        click.echo(f"Wrote {output}, with {said[labels[0]]}")
    else:
        click.echo(f"Wrote {output}, with these outputs:")
        click.echo("\n".join(f"  {name}: {summary}" for name, summary in said.items()))
    if initial.skipped:
        click.echo(f"Rows passed over for want of a text or a label: {initial.skipped.total():,}.")
        for cause, count in initial.skipped.most_common(3):
            click.echo(f"  {count:,}: {cause}")
    fitting = ["scorer", "calibrate", file.path, "--task", str(output), "--output", "fitted.toml"]
    click.echo(f"Next: {shlex.join(fitting + options.reading_flags(file))}")


def _summary(counts: dict[str, int], is_tags: bool) -> str:
    rarest = min(counts, key=counts.__getitem__)
    found = f"{len(counts):,} labels from {sum(counts.values()):,} rows"
    if is_tags:
        found = f"{counted(len(counts), 'tag')}, given {counted(sum(counts.values()), 'time')}"
    return f"{found}. The rarest, {quoted(rarest)}, has {counts[rarest]:,}."
