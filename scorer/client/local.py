"""A private service, for `scorer.start` and so that `--model` takes the same path as `--url`."""

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from scorer.client.client import Client
from scorer.client.transport import Call, Transport
from scorer.errors import Unavailable
from scorer.runtime.parent_watch import owner_environment
from scorer.settings import DEFAULT_HOST, DEFAULT_PORT, service_url

T = TypeVar("T")
_STOP_SECONDS = 20


@dataclass(frozen=True)
class Address:
    url: str
    api_key: str | None

    def fetch(self, call: Call[T]) -> T:
        transport = Transport(self.url, self.api_key)
        with transport.http:
            return transport.send(call)


def address_of(url: str | None, api_key: str | None) -> Address:
    """The environment fills in what is not given, as it does for `scorer serve`."""
    variable = os.environ.get
    served = service_url(
        variable("SCORER_HOST") or DEFAULT_HOST, variable("SCORER_PORT") or DEFAULT_PORT
    )
    # The variable may hold several keys. Any of them will do.
    key = api_key or next(iter(variable("SCORER_API_KEY", "").split()), None)
    return Address(url or variable("SCORER_URL") or served, key)


class _LogLine(msgspec.Struct):
    message: str
    url: str | None = None  # Only in the line that says the service is ready.


@contextmanager
def local_service(
    model: str,
    flags: Sequence[str] = (),
    *,
    progress: Callable[[str], None],
    environment: Mapping[str, str] | None = None,
) -> Iterator[Address]:
    """Runs `scorer serve` on a free loopback port, behind a key that only this process has."""
    key = secrets.token_hex(16)
    command = [sys.executable, "-m", "scorer", "serve", f"--model={model}", *flags]
    command += ["--host=127.0.0.1", "--port=0", "--json-logs", "--drain-timeout=1"]
    with subprocess.Popen(
        command,
        env={**os.environ, **(environment or {}), **owner_environment(), "SCORER_API_KEY": key},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        # Ctrl-C goes to the command, which then stops the service. The second is for Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ) as process:
        try:
            assert process.stdout is not None
            url = _await_ready(process.stdout, progress)
            threading.Thread(
                target=_discard, args=(os.dup(process.stdout.fileno()),), daemon=True
            ).start()
            yield Address(url, key)
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def _await_ready(lines: Iterator[str], progress: Callable[[str], None]) -> str:
    complaints = []
    for line in lines:
        try:
            record = msgspec.json.decode(line, type=_LogLine)
        except msgspec.MsgspecError:
            complaints.append(line.removeprefix("Error: "))
            continue
        if record.url:
            return record.url
        progress(record.message)
    raise Unavailable(
        "".join(complaints[-20:]).strip() or "The model's service ended while starting."
    )


def _discard(descriptor: int) -> None:
    """The service would block once its log filled the pipe."""
    while os.read(descriptor, 2**16):
        pass
    os.close(descriptor)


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
