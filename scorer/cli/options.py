"""The options that several commands share, and the task that `--task` means."""

import codecs
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from scorer.cli.target import Target
from scorer.errors import ScorerError
from scorer.protocol.api import LabelsAre
from scorer.tables.input_file import FORMATS, InputFile

task_output = click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new task file.",
)
overwrite_task = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
if TYPE_CHECKING:
    from scorer.tasks.task import Task

TASK_HELP = "A task file, a built-in task, or the name of one that the service has."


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


def input_file(command: Callable[..., None]) -> Callable[..., None]:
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
    @encoding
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


encoding = click.option(
    "--encoding",
    callback=_known_encoding,
    help="The input's text encoding, such as cp1252. Default: UTF-8 or UTF-16, as detected.",
)
overwrite_output = click.option(
    "--overwrite", is_flag=True, help="Start the output again, instead of resuming it."
)
retry_errors = click.option(
    "--retry-errors", is_flag=True, help="Score again the rows that the output has as errors."
)
keep_going = click.option(
    "--keep-going",
    is_flag=True,
    help="Count a row on which the service fails or times out as an error, instead of stopping.",
)
labels_are = click.option(
    "--labels-are",
    type=click.Choice(get_args(LabelsAre), case_sensitive=False),
    help="What the gold column holds. Default: the task's `labels_are`, else told from the file.",
)
concurrency = click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="Batches in flight for each engine.",
)


def check_output(path: Path, flag: str, inputs: Iterable[object], may_replace: bool) -> None:
    """Before minutes are spent. `inputs` are the command's other files."""
    if any(other and Path(str(other)).resolve() == path.resolve() for other in inputs):
        raise ScorerError(f"{path} is the input, or is in use here. Choose another {flag}.")
    if path.exists() and not may_replace:
        raise ScorerError(f"{path} exists. Choose another {flag}, or pass --overwrite.")
    if not os.access(path if flag == "--report" and path.exists() else path.parent, os.W_OK):
        raise ScorerError(f"Cannot write {path}: its folder is missing, or it is read-only.")


def named_task(source: str, target: Target, *, unfitted: bool = False) -> "Task":
    # Not at the top, since they bring NumPy, which `--help` should not wait for.
    from scorer.jobs.work import SERVED_TASKS
    from scorer.tasks.files import BUILT_IN, load_task
    from scorer.tasks.outline import served_task
    from scorer.tasks.rerank import RERANK, recipe_for

    path = Path(source)
    is_file = (
        path.suffix.lower() == ".toml"
        or path.name != source
        or (path.exists() and not path.is_dir())
    )
    if target.model and source == RERANK and not is_file:
        source = recipe_for(target.model)
    if target.model or is_file or source in BUILT_IN:
        return load_task(source, unfitted=unfitted)
    try:
        with target.reach() as address:
            served = address.fetch(SERVED_TASKS)
        if source in served:
            return served_task(served[source])
        problem = f"the service has only these tasks: {', '.join(served)}."
    except ScorerError as error:
        problem = f"the service did not give it. {error.message}"
    raise ScorerError(f"Cannot use the task {source}: There is no such file, and {problem}")
