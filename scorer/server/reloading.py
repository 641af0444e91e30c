"""The tasks and keys that a new request gets, which SIGHUP has read again."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable

from scorer.errors import for_user
from scorer.server import observe
from scorer.server.access import Access
from scorer.server.service import Service
from scorer.tasks.files import load_library

log = logging.getLogger(__name__)

_LOOK = 2.0  # Seconds.


class Current:
    """A request takes both as it begins, and keeps them to its end."""

    def __init__(self, service: Service, access: Access) -> None:
        self.service, self.access = service, access
        observe.RELOAD_FAILED.set(0)

    async def reload(self) -> None:
        def read() -> tuple[Service, Access]:
            settings = self.service.settings
            return self.service.with_tasks(load_library(settings.task)), Access(settings)

        try:
            self.service, self.access = await asyncio.to_thread(read)
        except Exception as error:
            log.error(
                "Not reloaded, so the earlier tasks and keys serve. %s", for_user(error).message
            )
            observe.record_reload(failed=True)
        else:
            named = (f"{outline.name} {outline.digest[:12]}" for outline in self.service.outlines)
            log.info("Reloaded the keys and the tasks: %s", ", ".join(named))
            observe.record_reload(failed=False)


class Hangups:
    """Make it before the engine starts. The signal then waits until the service is ready, and never
    reaches the engine's process, which it would end."""

    def __init__(self) -> None:
        self._came, self._had_terminal = asyncio.Event(), os.isatty(2)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: self._came.set())
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])

    async def follow(self, current: Current, stop: Callable[[], None]) -> None:
        if hasattr(signal, "SIGHUP"):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._came.set)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        while True:
            try:
                await asyncio.wait_for(self._came.wait(), _LOOK if self._had_terminal else None)
            except TimeoutError:  # One that outlives its terminal was meant to.
                self._had_terminal = os.isatty(2)
                continue
            self._came.clear()
            if self._had_terminal and not os.isatty(2):  # Its terminal has just closed.
                stop()
                return
            await current.reload()
