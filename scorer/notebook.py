"""A model of one's own in a Python session, with no second terminal."""

import sys
from contextlib import ExitStack

from scorer.client import Client
from scorer.local import local_service


class _Owner(Client):
    def __init__(self, model: str, flags: tuple[str, ...]) -> None:
        with ExitStack() as stack:
            address = stack.enter_context(
                local_service(model, flags, progress=lambda line: print(line, file=sys.stderr))
            )
            super().__init__(address.url, api_key=address.api_key)
            self._service = stack.pop_all()

    def close(self) -> None:
        with self._service:
            super().close()


def start(model: str, *flags: str) -> Client:
    """Loads `model` in a private service, and returns its client once it is ready.

    `flags` are those of `scorer serve`. The service stops when the client is closed, as at the end
    of a `with` block, or when Python ends.
    """
    return _Owner(model, flags)
