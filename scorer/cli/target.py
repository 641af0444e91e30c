"""The options that say which model a command uses: a running service, or one loaded for it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from scorer.local import Address, local_service
from scorer.settings import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_URL, service_url

F = TypeVar("F", bound=Callable[..., Any])


def target_options(command: F) -> F:
    """Adds the parameters `url`, `model` and `api_key`, for `reach`."""
    options = (
        click.option("--api-key", help="The service's key. Default: $SCORER_API_KEY."),
        click.option(
            "--model", help="Load this model for the command, instead of using a service."
        ),
        click.option("--url", help=f"The service. Default: $SCORER_URL, else {DEFAULT_URL}."),
    )
    for option in options:
        command = option(command)
    return command


@contextmanager
def reach(
    url: str | None, model: str | None, api_key: str | None, serve_flags: Sequence[str] = ()
) -> Iterator[Address]:
    if url and model:
        raise click.UsageError("Give --url or --model, not both.")
    if model:
        with local_service(
            model, serve_flags, progress=lambda line: click.echo(line, err=True)
        ) as address:
            yield address
    else:
        # The variable may hold several keys, for `scorer serve`. Any of them will do.
        keys = os.environ.get("SCORER_API_KEY", "").split()
        yield Address(
            url or os.environ.get("SCORER_URL") or _served_url(), api_key or next(iter(keys), None)
        )


def _served_url() -> str:
    """Where `scorer serve` listens in this environment."""
    host, port = (
        os.environ.get("SCORER_HOST") or DEFAULT_HOST,
        os.environ.get("SCORER_PORT") or DEFAULT_PORT,
    )
    return service_url(host, port)
