"""scorer fit-guard"""

import os
from contextlib import suppress
from pathlib import Path

import click

from scorer.cli.target import reach, target_options
from scorer.cli.terminal import aligned
from scorer.errors import ScorerError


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
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    overwrite: bool,
    url: str | None,
    model: str | None,
    api_key: str | None,
) -> None:
    """Fit the injection guard to a model. It needs no labels.

    Each PATH is a clean file or folder of the kind that your agent reads, which the guard then
    learns not to flag.

    Example: scorer fit-guard src docs --model ibm-granite/granite-4.0-350m
    """
    from scorer.guard.own_files import own_excerpts
    from scorer.guard.samples import compose
    from scorer.guard.stored_probes import cache_path
    from scorer.tasks.files import save_task

    _check_output(output or cache_path("any"), replace=overwrite or not output, create=not output)
    excerpts = own_excerpts(paths, skipped=lambda line: click.echo(line, err=True))
    samples = compose(excerpts)
    from scorer.evaluation.guard_fit import fit_guard  # scikit-learn is slow to import.

    with reach(url, model, api_key) as address:
        click.echo(f"Reading {len(samples):,} texts, {len(excerpts)} of them yours.", err=True)
        fitted = fit_guard(address, samples)
    path = output or cache_path(fitted.model)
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


def _check_output(path: Path, replace: bool, create: bool) -> None:
    """Before minutes are spent. An earlier probe is replaced, so the command can run again."""
    from scorer.tasks.files import load_task

    if create:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise ScorerError(f"Cannot write in {path.parent}: it is missing, or it is read-only.")
    if path.exists() and not replace:
        with suppress(ScorerError):
            if (probe := load_task(str(path.absolute())).probe) and probe.fit:
                return
        raise ScorerError(f"{path} exists. Choose another --output, or pass --overwrite.")
