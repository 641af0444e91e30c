"""scorer calibrate"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError, quoted
from scorer.protocol.api import LabelsAre
from scorer.settings import Settings
from scorer.tables.input_file import InputFile

if TYPE_CHECKING:
    from scorer.training.calibration import Calibration


@click.command()
@options.input_file
@click.option(
    "--task", "task_name", cls=options.Once, required=True, help="A task file, or a built-in task."
)
@options.task_output
@click.option("--label", help="The gold column. Default: the task's `label`.")
@options.labels_are
@click.option(
    "--false-positive-rate",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="For a task with a threshold: the share of negative rows that it may flag.",
)
@click.option(
    "--target-accuracy",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Make the task abstain where it must, for this share of its answers to be right.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(("temperature", "bias", "wide", "hidden"), case_sensitive=False),
    help="Try only this method. May be repeated. Default: all that the rows allow.",
)
@click.option(
    "--scores",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the model's answers in this file, and ask only for those that it lacks.",
)
@click.option(
    "--unlabelled", metavar="FILE", help="Also learn from these rows, which need no label."
)
@click.option("--add-labels", is_flag=True, help="Add the file's new labels and tags to the task.")
@options.overwrite_task
@options.keep_going
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
@target_options
def command(
    file: InputFile,
    task_name: str,
    output: Path,
    label: str | None,
    labels_are: LabelsAre | None,
    false_positive_rate: float,
    target_accuracy: float | None,
    methods: tuple[str, ...],
    scores: Path | None,
    unlabelled: str | None,
    add_labels: bool,
    overwrite: bool,
    keep_going: bool,
    as_json: bool,
    target: Target,
) -> None:
    """Fit a task to a labelled file.

    Example: scorer calibrate tickets.csv --task router.toml --output fitted.toml
    """
    from scorer.datasets.new_labels import with_new_labels
    from scorer.datasets.tagged import open_parts, parts_of
    from scorer.jobs.backend import ServiceBackend
    from scorer.tasks.files import save_task
    from scorer.tasks.outline import ServedTask
    from scorer.training.plan import make_plan, unlabelled_rows
    from scorer.training.score_cache import open_score_cache

    options.check_output(output, "--output", [file.path, scores, unlabelled], overwrite)
    if isinstance(task := options.named_task(task_name, target, unfitted=True), ServedTask):
        raise ScorerError(
            f"The service does not give out the prompt of {task_name}, which a fitted task must "
            "hold. Give the task's file as --task."
        )
    with open_parts(file, task.without_probe(), label, labels_are) as (table, task, parts):
        if add_labels:
            task, added = with_new_labels(task, parts)
            parts = parts_of(table, task)
            click.echo(f"Labels added: {', '.join(map(quoted, added)) or 'none'}.", err=as_json)
        plans = {}
        for name, part in parts.items():
            with _naming(name):
                plans[name] = make_plan(part, methods, target_accuracy, is_output=bool(name))
    others = (
        unlabelled_rows(InputFile(unlabelled, encoding=file.encoding), task) if unlabelled else []
    )
    for name, plan in plans.items():
        trying = f"Trying on {len(plan.rows):,} rows: {', '.join(plan.methods)}."
        click.echo("\n".join([f"{name}: " * bool(name) + trying, *plan.notes]), err=as_json)
    said = {name: len(plan.notes) for name, plan in plans.items()}
    from scorer.training.fitting import fit_task  # After the checks, since it is slow to import.

    with open_score_cache(scores, is_needed=len(plans) > 1) as store, target.reach() as address:
        task, results = fit_task(
            ServiceBackend(address),
            task,
            plans,
            store,
            keep_going=keep_going,
            false_positive_rate=false_positive_rate,
            unlabelled=others,
        )
    save_task(task, output)

    if as_json:
        figures = {name: _summary(result, plans[name].notes) for name, result in results.items()}
        click.echo(
            msgspec.json.encode({"outputs": figures} if task.outputs else figures.popitem()[1])
        )
    else:
        for name, result in results.items():
            reading = getattr(parts[name], "reading", "tags")
            opening = (
                f"Cross-validated on {result.rows:,} rows, with gold values read as {reading}:"
            )
            lines = [_table(result.held_out, result.method), *plans[name].notes[said[name] :]]
            click.echo("\n".join([f"\n{name}: " * bool(name) + opening, *lines]))
        click.echo(f"Wrote {output}.")
    if (size := output.stat().st_size) > Settings.max_body_bytes:
        click.echo(
            f"The task has {size:,} bytes, so a job can send it only to a service with a larger "
            "--max-body-bytes.",
            err=as_json,
        )
    for name, plan in plans.items():
        with _naming(name):
            plan.tally().raise_for_errors()


@contextmanager
def _naming(output: str) -> Iterator[None]:
    try:
        yield
    except ScorerError as error:
        raise ScorerError(f"{output}: " * bool(output) + error.message) from None


def _summary(result: "Calibration", notes: list[str]) -> dict[str, Any]:
    summary = {"rows": result.rows, "method": result.method, "threshold": result.task.threshold}
    details = {"held_out": result.held_out, "abstention": result.abstention, "notes": notes}
    return summary | details | ({"thresholds": result.thresholds} if result.thresholds else {})


def _table(held_out: dict[str, dict[str, float]], chosen: str) -> str:
    header = ["", *held_out[chosen], ""]
    rows = [
        (method, *(f"{value:.3f}" for value in figures.values()), "chosen" * (method == chosen))
        for method, figures in held_out.items()
    ]
    return aligned(header, rows, right=range(1, len(header)))
