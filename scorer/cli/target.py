"""The options that say which model a command uses: a running service, or one loaded for it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import click

from scorer.client.client import Client
from scorer.client.local import Address, address_of, local_service
from scorer.client.transport import TIMEOUT
from scorer.settings import DEFAULT_URL


class Target(NamedTuple):
    url: str | None = None
    model: str | None = None
    api_key: str | None = None

    @contextmanager
    def reach(self) -> Iterator[Address]:
        if self.url and self.model:
            raise click.UsageError("Give --url or --model, not both.")
        if self.model:
            with local_service(self.model, progress=functools.partial(click.echo, err=True)) as own:
                yield own
            return
        yield address_of(self.url, self.api_key)

    @contextmanager
    def client(self, timeout: float = TIMEOUT) -> Iterator[Client]:
        with (
            self.reach() as address,
            Client(address.url, api_key=address.api_key, timeout=timeout) as client,
        ):
            yield client


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `target: Target`."""

    @click.option("--url", help=f"The service. Default: $SCORER_URL, else {DEFAULT_URL}.")
    @click.option("--model", help="Load this model for the command, instead of using a service.")
    @click.option("--api-key", help="The service's key. Default: $SCORER_API_KEY.")
    @functools.wraps(command)
    def bundled(url: str | None, model: str | None, api_key: str | None, **given: Any) -> None:
        command(target=Target(url, model, api_key), **given)

    return bundled
