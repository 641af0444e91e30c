"""scorer compare"""

import dataclasses
from contextlib import ExitStack
from itertools import groupby

import click
import msgspec

from scorer.cli import options
from scorer.cli.target import Target
from scorer.protocol.api import LabelsAre
from scorer.tables.input_file import InputFile


@click.command()
@options.input_file
@click.option("--task", "task_names", multiple=True, required=True, help=options.TASK_HELP)
@click.option("--url", "urls", multiple=True, help="A service. Default: as for `eval`.")
@click.option("--model", "models", multiple=True, help="A model to load for the command.")
@click.option(
    "--api-key",
    "keys",
    multiple=True,
    help="The services' key, or one for each --url. Default: $SCORER_API_KEY.",
)
@click.option("--label", help="The gold column. Default: each task's `label`.")
@options.labels_are
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@options.keep_going
@options.concurrency
def command(
    file: InputFile,
    task_names: tuple[str, ...],
    urls: tuple[str, ...],
    models: tuple[str, ...],
    keys: tuple[str, ...],
    label: str | None,
    labels_are: LabelsAre | None,
    as_json: bool,
    keep_going: bool,
    concurrency: int,
) -> None:
    """Test which of two tasks or models is more accurate on a labelled file.

    Give two --task, or two of --url and --model, or both. What is given once is used for both.

    Example: scorer compare other.csv --task router.toml --task fitted.toml
    """
    targets = _targets(urls, models, keys)
    if max(len(task_names), len(targets)) != 2:
        raise click.UsageError("Give two things to compare: two --task, or two --url or --model.")
    from scorer.datasets.labelled import open_labelled
    from scorer.evaluation.comparison import Comparison, Side, check_comparable
    from scorer.jobs.backend import ServiceBackend
    from scorer.jobs.driver import run_job

    with ExitStack() as stack:
        runs: list[tuple[Target, Side]] = []
        for end in (0, -1):
            task = options.named_task(task_names[end], targets[end])
            labelled = stack.enter_context(open_labelled(file, task, label, labels_are))
            runs.append((targets[end], Side(labelled, task_names[end])))
            file = dataclasses.replace(file, path=str(labelled.table.path))  # A pipe's copy.
        first, second = (side for _, side in runs)
        check_comparable(first.labelled, second.labelled)
        for target, side in runs:
            if not target.model:  # A mistake in the second should not wait for the first's scores.
                with target.reach() as address:
                    side.labelled.task.check_fitted_on(ServiceBackend(address).served)
        for target, group in groupby(runs, key=lambda run: run[0]):
            with target.reach() as address:  # One model at a time, since each may fill a GPU.
                service = ServiceBackend(address, concurrency)
                for _, side in group:
                    side.model = service.served.name
                    task, table = side.labelled.task, side.labelled.table
                    run_job(service, task, table, observe=side.add, keep_going=keep_going)

        comparison = Comparison(first, second)
        summary = comparison.summary()
        if as_json:
            summary["changed"] = [entry for _, entry in comparison.changed()]
            click.echo(msgspec.json.encode(summary, enc_hook=str))
        else:
            from scorer.cli.results import comparison_text

            click.echo(comparison_text(comparison, summary))
    for name, side in (("First", first), ("Second", second)):
        for line in side.tally.warning_lines():
            click.echo(f"{name}: {line}", err=True)
    comparison.raise_for_errors()


def _targets(urls: tuple[str, ...], models: tuple[str, ...], keys: tuple[str, ...]) -> list[Target]:
    """In the order of the command line, which is that of click's `params`."""
    if len(keys) > max(len(urls), 1):
        raise click.UsageError("Give --api-key once, or once for each --url.")
    first_key, last_key = (keys[0], keys[-1]) if keys else (None, None)
    given: dict[str, list[Target]] = {
        "urls": [Target(url, None, last_key if at else first_key) for at, url in enumerate(urls)],
        "models": [Target(model=model) for model in models],
    }
    order = click.get_current_context().params
    return [t for name in order for t in given.get(name, ())] or [Target(api_key=first_key)]
