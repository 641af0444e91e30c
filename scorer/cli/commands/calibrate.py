"""scorer calibrate"""

import os
from pathlib import Path

import click
import msgspec

from scorer.cli.job_options import Once, input_options, keep_going_option, labels_are_option
from scorer.cli.target import reach, target_options
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tasks.task import LabelsAre


@click.command()
@input_options
@click.option("--task", "task_name", cls=Once, required=True, help="A task file or built-in task.")
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new task file.",
)
@click.option("--label", help="The gold column. Default: the task's `label`.")
@labels_are_option
@click.option(
    "--false-positive-rate",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="For a task with a threshold: the share of negative rows that it may flag.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@keep_going_option
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
@target_options
def command(
    file: InputFile,
    task_name: str,
    output: Path,
    label: str | None,
    labels_are: LabelsAre | None,
    false_positive_rate: float,
    overwrite: bool,
    keep_going: bool,
    as_json: bool,
    url: str | None,
    model: str | None,
    api_key: str | None,
) -> None:
    """Fit a task to a labelled file.

    Example: scorer calibrate labelled.jsonl --task guard --output my-guard.toml
    """
    from scorer.evaluation.calibration import calibrate, count_gold
    from scorer.evaluation.labelled import open_labelled
    from scorer.jobs.backend import ServiceBackend
    from scorer.tasks.files import load_task, save_task

    if output.resolve() == Path(file.path).resolve():
        raise ScorerError(f"{output} is the input. Choose another --output.")
    if output.exists() and not overwrite:
        raise ScorerError(f"{output} exists. Choose another --output, or pass --overwrite.")
    if not os.access(output.parent, os.W_OK):
        raise ScorerError(f"Cannot write {output}: its folder is missing, or it is read-only.")
    with open_labelled(file, load_task(task_name), label, labels_are) as labelled:
        counts = count_gold(labelled)
        with reach(url, model, api_key) as address:
            result = calibrate(
                ServiceBackend(address), labelled, counts, false_positive_rate, keep_going
            )
    save_task(result.task, output)

    rows = result.tally.rows - result.tally.errors
    if as_json:
        summary = {"rows": rows, "method": result.method, "threshold": result.task.threshold}
        click.echo(
            msgspec.json.encode(summary | {"held_out": result.held_out, "notes": result.notes})
        )
    else:
        click.echo(
            f"Cross-validated on {rows:,} rows, with gold values read as {labelled.reading}:"
        )
        click.echo(_table(result.held_out, result.method))
        click.echo("\n".join([*result.notes, f"Wrote {output}."]))
    result.tally.raise_for_errors()


def _table(held_out: dict[str, dict[str, float]], chosen: str) -> str:
    header = ["", *held_out[chosen], ""]
    rows = [
        (method, *(f"{value:.3f}" for value in figures.values()), "chosen" * (method == chosen))
        for method, figures in held_out.items()
    ]
    return aligned(header, rows, right=range(1, len(header)))
