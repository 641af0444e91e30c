"""The options that the commands which read a file have in common."""

import codecs
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, get_args

import click

from scorer.tables.input_file import FORMATS, InputFile
from scorer.tasks.gold_forms import LabelsAre


class Once(click.Option):
    """Refuses two different values, where click would keep the last without a word."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append")

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        if self.name and (given := opts.get(self.name)):
            if len(set(given)) > 1:
                raise click.UsageError(
                    f"{self.opts[0]} is given more than once: {', '.join(given)}. Give one, and "
                    f"run the command again for another {self.opts[0].lstrip('-')}.",
                    ctx,
                )
            opts = {**opts, self.name: given[0]}
        return super().handle_parse_result(ctx, opts, args)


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
    @click.option(
        "--columns",
        callback=_column_names,
        help="For a file with no header: the columns' names in order, as in id,text,label.",
    )
    @click.option("--sheet", help="The sheet to read, if several would do.")
    @encoding_option
    @click.option("--limit", type=click.IntRange(1), help="Use a random sample of this many rows.")
    @click.option(
        "--seed", type=click.IntRange(0), default=0, help="Draw another sample. Default: 0."
    )
    @functools.wraps(command)
    def bundled(**given: Any) -> None:
        fields = {field.name: given.pop(field.name) for field in dataclasses.fields(InputFile)}
        command(file=InputFile(**fields), **given)

    return bundled


def reading_flags(file: InputFile) -> list[str]:
    """What another command needs to read the file in the same way."""
    given = {
        "--format": file.format,
        "--delimiter": "tab" if file.delimiter == "\t" else file.delimiter,
        "--columns": ",".join(file.columns or ()),
        "--sheet": file.sheet,
        "--encoding": file.encoding,
    }
    return [part for flag, value in given.items() if value for part in (flag, value)]


def _one_character(_: click.Context, __: click.Parameter, mark: str | None) -> str | None:
    if mark is not None and mark.lower() in ("tab", "\\t"):
        return "\t"
    if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
        raise click.BadParameter("Give `tab`, or one character that is no quote or line break.")
    return mark


def _column_names(
    _: click.Context, __: click.Parameter, names: str | None
) -> tuple[str, ...] | None:
    if names is not None and not names.strip(", "):
        raise click.BadParameter("Give the names with commas between them, as in id,text,label.")
    return None if names is None else tuple(name.strip() for name in names.split(","))


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name} is not a text encoding, such as cp1252.") from None
    return name and codecs.lookup(name).name


encoding_option = click.option(
    "--encoding",
    callback=_known_encoding,
    help="The input's text encoding, such as cp1252. Default: UTF-8 or UTF-16, as detected.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Start the output again, instead of resuming it."
)
retry_errors_option = click.option(
    "--retry-errors", is_flag=True, help="Score again the rows that the output has as errors."
)
keep_going_option = click.option(
    "--keep-going",
    is_flag=True,
    help="Count a row on which the service fails or times out as an error, instead of stopping.",
)
labels_are_option = click.option(
    "--labels-are",
    type=click.Choice(get_args(LabelsAre), case_sensitive=False),
    help="What the gold column holds. Default: the task's `labels_are`, else told from the file.",
)
concurrency_option = click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="Batches in flight for each engine.",
)
