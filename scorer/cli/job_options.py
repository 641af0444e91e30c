"""The options that the commands which read a file have in common."""

import codecs

import click

from scorer.cli.target import F


def input_options(command: F) -> F:
    """Adds the parameters `path`, `sheet` and `encoding`, for `InputFile`."""
    command = click.option(
        "--encoding",
        callback=_known_encoding,
        help="The input's text encoding. Default: UTF-8, UTF-16 or Windows-1252, as detected.",
    )(command)
    command = click.option("--sheet", help="The sheet to read, if several would do.")(command)
    return click.argument("path", metavar="INPUT")(command)


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name} is not a text encoding, such as cp1252.") from None
    return name and codecs.lookup(name).name


overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Start the output again, instead of resuming it."
)
concurrency_option = click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="Batches in flight for each engine.",
)
