"""scorer fit-guard"""

import asyncio
from contextlib import suppress
from pathlib import Path

import click

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError
from scorer.settings import cache_folder


@click.command("fit-guard")
@click.argument(
    "paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new guard file. Default: in your cache, where the service finds it.",
)
@click.option("--overwrite", is_flag=True, help="Replace --output even if it is not a probe.")
@target_options
def command(paths: tuple[Path, ...], output: Path | None, overwrite: bool, target: Target) -> None:
    """Fit the injection guard to a model. It needs no labels.

    Each PATH is a clean file or folder of the kind that your agent reads, which the guard then
    learns not to flag.

    Example: scorer fit-guard src docs --model ibm-granite/granite-4.0-350m
    """
    from scorer.guard.stored import own_path
    from scorer.tasks.files import save_task
    from scorer.training.probe.own_files import own_excerpts
    from scorer.training.probe.samples import compose

    if not output:
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
    may_replace = overwrite or not output or _is_probe(output)
    options.check_output(output or own_path("any"), "--output", [], may_replace)
    excerpts = own_excerpts(paths, skipped=lambda line: click.echo(line, err=True))
    samples = compose(excerpts)
    from scorer.training.probe.fit import fit_to_states, read_samples  # It is slow to import.

    with target.reach() as address:
        click.echo(f"Reading {len(samples):,} texts, {len(excerpts)} of them yours.", err=True)
        fitted = fit_to_states(samples, asyncio.run(read_samples(address, samples)))
    path = output or own_path(fitted.model)
    save_task(fitted.task, path)

    click.echo("On the corpus's held-out texts, which are written to be hard:")
    rows = [
        (source, f.texts, f"{f.auc:.3f}", f"{f.caught:.0%}", f"{f.false_alarms:.1%}")
        for source, f in fitted.held_out.items()
    ]
    click.echo(aligned(["source", "texts", "AUC", "caught", "false alarms"], rows, range(1, 5)))
    use = (
        f"Serve it with `scorer serve --task guard={path}`."
        if output
        else f"A service that you run here with {fitted.model} uses it from its next request."
    )
    click.echo(f"Wrote {path}. {use}")


def _is_probe(path: Path) -> bool:
    """An earlier probe is replaced, so that the same command can run again."""
    from scorer.tasks.files import load_task

    with suppress(ScorerError):
        return bool(load_task(str(path.absolute())).probe_fit())
    return False
