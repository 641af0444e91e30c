"""The options that the commands which read a file have in common."""

import codecs
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from scorer.tables.input_file import FORMATS, InputFile


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds INPUT and the options for reading it. The command gets them as `file: InputFile`."""

    @click.argument("path", metavar="INPUT")
    @click.option(
        "--format",
        type=click.Choice(FORMATS, case_sensitive=False),
        help="The input's format. Default: told from its content.",
    )
    @click.option(
        "--delimiter",
        callback=_one_character,
        help="What separates the cells: one character, or `tab`. Default: the header decides.",
    )
    @click.option("--sheet", help="The sheet to read, if several would do.")
    @encoding_option
    @functools.wraps(command)
    def bundled(**given: Any) -> None:
        fields = {field.name: given.pop(field.name) for field in dataclasses.fields(InputFile)}
        command(file=InputFile(**fields), **given)

    return bundled


def _one_character(_: click.Context, __: click.Parameter, mark: str | None) -> str | None:
    if mark is not None and mark.lower() in ("tab", "\\t"):
        return "\t"
    if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
        raise click.BadParameter("Give `tab`, or one character that is no quote or line break.")
    return mark


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name} is not a text encoding, such as cp1252.") from None
    return name and codecs.lookup(name).name


encoding_option = click.option(
    "--encoding",
    callback=_known_encoding,
    help="The input's text encoding. Default: UTF-8, UTF-16 or Windows-1252, as detected.",
)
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
