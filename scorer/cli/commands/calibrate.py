"""scorer calibrate"""

from pathlib import Path

import click
import msgspec

from scorer.cli.job_options import Once, input_options, keep_going_option, labels_are_option
from scorer.cli.target import reach, target_options
from scorer.cli.task_output import check_task_output, replace_option, task_output_option
from scorer.cli.task_source import whole_task
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError
from scorer.settings import Settings
from scorer.tables.input_file import InputFile
from scorer.tasks.gold_forms import LabelsAre


@click.command()
@input_options
@click.option(
    "--task", "task_name", cls=Once, required=True, help="A task file, or a built-in task."
)
@task_output_option
@click.option("--label", help="The gold column. Default: the task's `label`.")
@labels_are_option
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
@replace_option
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
    target_accuracy: float | None,
    methods: tuple[str, ...],
    scores: Path | None,
    overwrite: bool,
    keep_going: bool,
    as_json: bool,
    url: str | None,
    model: str | None,
    api_key: str | None,
) -> None:
    """Fit a task to a labelled file.

    Example: scorer calibrate tickets.csv --task router.toml --output fitted.toml
    """
    from scorer.evaluation.kept import open_kept
    from scorer.evaluation.labelled import open_labelled
    from scorer.evaluation.plan import make_plan
    from scorer.jobs.backend import ServiceBackend
    from scorer.tasks.files import save_task

    check_task_output(output, file, overwrite)
    if scores and scores.resolve() == output.resolve():
        raise ScorerError(f"{output} cannot be both --output and --scores.")
    asked = whole_task(task_name, url, model, api_key).without_probe()
    with open_labelled(file, asked, label, labels_are) as rows:
        plan, task = make_plan(rows, methods, target_accuracy), rows.task
    trying = f"Trying on {len(plan.rows):,} rows: {', '.join(plan.methods)}."
    click.echo("\n".join([trying, *plan.notes]), err=as_json)
    said = len(plan.notes)
    # After the checks, since these are slow to import.
    from scorer.evaluation.asking import Asker
    from scorer.evaluation.calibration import calibrate
    from scorer.evaluation.gathering import gather

    with open_kept(scores) as store, reach(url, model, api_key) as address:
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
