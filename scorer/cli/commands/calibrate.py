"""scorer calibrate"""

from pathlib import Path

import click
import msgspec

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError
from scorer.protocol.api import LabelsAre
from scorer.settings import Settings
from scorer.tables.input_file import InputFile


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
    overwrite: bool,
    keep_going: bool,
    as_json: bool,
    target: Target,
) -> None:
    """Fit a task to a labelled file.

    Example: scorer calibrate tickets.csv --task router.toml --output fitted.toml
    """
    from scorer.datasets.labelled import open_labelled
    from scorer.jobs.backend import ServiceBackend
    from scorer.tasks.files import save_task
    from scorer.tasks.outline import ServedTask
    from scorer.training.plan import make_plan
    from scorer.training.score_cache import open_score_cache

    options.check_output(output, "--output", [file.path, scores], overwrite)
    if isinstance(asked := options.named_task(task_name, target), ServedTask):
        raise ScorerError(
            f"The service does not give out the prompt of {task_name}, which a fitted task must "
            "hold. Give the task's file as --task."
        )
    with open_labelled(file, asked.without_probe(), label, labels_are) as rows:
        plan, task = make_plan(rows, methods, target_accuracy), rows.task
    trying = f"Trying on {len(plan.rows):,} rows: {', '.join(plan.methods)}."
    click.echo("\n".join([trying, *plan.notes]), err=as_json)
    said = len(plan.notes)
    # After the checks, since these are slow to import.
    from scorer.training.calibration import calibrate
    from scorer.training.features import gather
    from scorer.training.queries import Asker

    with open_score_cache(scores) as store, target.reach() as address:
        service = ServiceBackend(address)
        gathered = gather(Asker(service, task, store, keep_going), task, plan)
    result = calibrate(task, plan, gathered, service.served, false_positive_rate)
    save_task(result.task, output)
    if (size := output.stat().st_size) > Settings.max_body_bytes:
        plan.notes.append(
            f"The task has {size:,} bytes, so a job can send it only to a service with a larger "
            "--max-body-bytes."
        )

    used = len(gathered.gold)
    if as_json:
        summary = {"rows": used, "method": result.method, "threshold": result.task.threshold}
        details = {"held_out": result.held_out, "abstention": result.abstention}
        click.echo(msgspec.json.encode(summary | details | {"notes": plan.notes}))
    else:
        click.echo(f"Cross-validated on {used:,} rows, with gold values read as {rows.reading}:")
        click.echo(_table(result.held_out, result.method))
        click.echo("\n".join([*plan.notes[said:], f"Wrote {output}."]))
    plan.tally().raise_for_errors()


def _table(held_out: dict[str, dict[str, float]], chosen: str) -> str:
    header = ["", *held_out[chosen], ""]
    rows = [
        (method, *(f"{value:.3f}" for value in figures.values()), "chosen" * (method == chosen))
        for method, figures in held_out.items()
    ]
    return aligned(header, rows, right=range(1, len(header)))
