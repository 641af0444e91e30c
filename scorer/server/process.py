"""The life of the service's process: listen, load, serve, drain, exit."""

import asyncio
import ctypes
import errno
import gc
import logging
import os
import platform
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn

from scorer.engine.factory import start_engine
from scorer.errors import ScorerError
from scorer.runtime.parent_watch import exit_with_owner
from scorer.server.access import Access
from scorer.server.app import create_app
from scorer.server.head import limited_protocol
from scorer.server.logs import configure_logs
from scorer.server.reloading import Current, Hangups
from scorer.server.service import Service
from scorer.settings import Settings, service_url
from scorer.tasks.files import load_library
from scorer.tasks.task import Task

log = logging.getLogger(__name__)

_EXAMPLE = '{"prompt": "The capital of France is", "candidates": ["Paris", "London", "New York"]}'
_LINGER = 1.0  # Seconds for which a service without an engine still answers, with 503.


def serve(settings: Settings) -> None:
    exit_with_owner()
    configure_logs(settings.json_logs)
    # Whatever can fail quickly does so before the model loads.
    access = Access(settings)
    tasks = load_library(settings.task)
    with _bind(settings.host, settings.port) as listener:
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=listener.close)  # The engine must not hold the port.
        with asyncio.Runner(loop_factory=_fastest_loop()) as runner:
            runner.run(_serve(settings, access, tasks, listener))


def _fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:  # It has no build for Windows.
        return None
    return uvloop.new_event_loop


def _reuse_address(listener: socket.socket, reuse: bool) -> None:
    """Lets a restart take the port at once. Windows does so anyway, and there the option would
    let two programs listen on one port."""
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that clients are refused while the model loads."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        _reuse_address(listener, True)
        listener.bind(address)
        # Without this a second service could bind the port too, until one of them listens.
        _reuse_address(listener, False)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ScorerError(
                f"Port {port} is in use. Stop what holds it, or choose another with --port."
            ) from None
        raise ScorerError(
            f"Cannot listen on {host}:{port}: {error}. Check --host and --port."
        ) from None
    return listener


async def _serve(
    settings: Settings, access: Access, tasks: dict[str, Task], listener: socket.socket
) -> None:
    hangups = Hangups()
    engine = await start_engine(settings)
    try:
        current = Current(Service(settings, engine, tasks), access)
        server = _Server(http_config(current))

        def stop() -> None:
            server.should_exit = True

        async def stop_without_engine() -> None:
            await asyncio.wait([stopped])
            await asyncio.sleep(_LINGER)
            stop()

        stopped = asyncio.create_task(engine.stopped())
        watcher = asyncio.create_task(stop_without_engine())
        reloads = asyncio.create_task(hangups.follow(current, stop))
        tune_process()
        _reuse_address(listener, True)
        listener.listen(2048)
        _announce(listener, access)
        await server.serve([listener])
        watcher.cancel()
        reloads.cancel()
        await asyncio.sleep(0.1)  # Requests that outlasted the drain send their 503.
        if not stopped.cancel():
            raise ScorerError(f"The model's engine stopped. {stopped.result()}")
    finally:
        await engine.close()


def http_config(current: Current) -> uvicorn.Config:
    settings = current.service.settings
    return uvicorn.Config(
        create_app(current),
        http=limited_protocol(settings),
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than the usual balancer's, so that it closes first.
        timeout_graceful_shutdown=round(settings.drain_timeout),
    )


def _announce(listener: socket.socket, access: Access) -> None:
    url = service_url(*listener.getsockname()[:2])
    key = "" if access.keyless else ' -H "Authorization: Bearer $SCORER_API_KEY"'
    fields = {"url": url}  # What a program that reads --json-logs waits for.
    message = f"Ready at {url}  Try: curl {url}/v1/score{key} -d '{_EXAMPLE}'"
    log.info("%s", message, extra={"fields": fields})


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again after draining, before the engine is closed."""
        for number in uvicorn.server.HANDLED_SIGNALS:
            signal.signal(number, self.handle_exit)
        yield


def tune_process() -> None:
    """Call once the engine has started, which must inherit none of this."""
    gc.freeze()  # A full collection of the engine's modules would stall a request.
    gc.set_threshold(20_000)  # Collections would be most of the time of decoding a large body.
    sys.setswitchinterval(0.001)  # The loop waits this long for each busy thread, at every step.
    _return_large_blocks()
    _allow_many_connections()


def _return_large_blocks() -> None:
    """After one large block, glibc would keep the like, in a heap for each thread."""
    if platform.libc_ver()[0] == "glibc":
        mmap_threshold, arena_max = -3, -8  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**19)
        libc.mallopt(arena_max, 2)


def _allow_many_connections() -> None:
    """At the usual 1,024 open files, that many idle connections would keep all others out."""
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS a hidden one.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))
