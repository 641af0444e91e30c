"""The options of a command that writes a task file."""

import os
from pathlib import Path

import click

from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile

task_output_option = click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new task file.",
)
replace_option = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")


def check_task_output(output: Path, file: InputFile, overwrite: bool) -> None:
    if output.resolve() == Path(file.path).resolve():
        raise ScorerError(f"{output} is the input. Choose another --output.")
    if output.exists() and not overwrite:
        raise ScorerError(f"{output} exists. Choose another --output, or pass --overwrite.")
    if not os.access(output.parent, os.W_OK):
        raise ScorerError(f"Cannot write {output}: its folder is missing, or it is read-only.")
