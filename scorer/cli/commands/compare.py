"""scorer compare"""

import dataclasses
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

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
    from scorer.cli.results import by_output, comparison_text
    from scorer.datasets.tagged import open_parts
    from scorer.evaluation.parts import comparisons_of, observer, paired_sides, whole_summary
    from scorer.jobs.backend import ServiceBackend
    from scorer.jobs.driver import run_job

    targets, names = [targets[0], targets[-1]], (task_names[0], task_names[-1])
    with ExitStack() as stack:
        tasks, tables, parts = list(map(options.named_task, names, targets)), [], []
        for task in tasks:
            table, _, found = stack.enter_context(open_parts(file, task, label, labels_are))
            tables.append(table)
            parts.append(found)
            if not Path(file.path).is_dir():  # A pipe's copy; a folder's images stay in it.
                file = dataclasses.replace(file, path=str(table.path))
        both = paired_sides(parts[0], parts[1], names)
        for target, task in zip(targets, tasks, strict=True):
            if not target.model:  # A mistake in the second should not wait for the first's scores.
                with target.reach() as address:
                    task.check_fitted_on(ServiceBackend(address).served)
        runs = zip(targets, tasks, tables, both, strict=True)
        for target, group in groupby(runs, key=lambda run: run[0]):
            with target.reach() as address:  # One model at a time, since each may fill a GPU.
                service = ServiceBackend(address, concurrency)
                for _, task, table, sides in group:
                    for side in sides.values():
                        side.model = service.served.name
                    run_job(service, task, table, observe=observer(sides), keep_going=keep_going)

        comparisons = comparisons_of(*both)
        summaries = {name: each.summary() for name, each in comparisons.items()}
        if as_json:
            for name, each in comparisons.items():
                summaries[name]["changed"] = [entry for _, entry in each.changed()]
            click.echo(msgspec.json.encode(whole_summary(summaries), enc_hook=str))
        else:
            texts = {name: comparison_text(c, summaries[name]) for name, c in comparisons.items()}
            click.echo(by_output(texts))
    for place, sides in zip(("First", "Second"), both, strict=True):
        for line in next(iter(sides.values())).tally.warning_lines():
            click.echo(f"{place}: {line}", err=True)
    for comparison in comparisons.values():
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
