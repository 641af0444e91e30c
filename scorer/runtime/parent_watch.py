"""Makes a child process end with its owner, even when the owner is killed outright."""

import os
import threading
import time
from contextlib import suppress

import psutil

_OWNER = "_SCORER_OWNER_PID"


def owner_environment() -> dict[str, str]:
    """Variables that name this process as the owner of the children that inherit them."""
    return {_OWNER: str(os.getpid())}


def exit_with_owner() -> None:
    """Watch the owner named in the environment, if there is one."""
    pid = int(os.environ.get(_OWNER, 0))
    if pid and pid != os.getpid():
        threading.Thread(target=_watch, args=(pid,), name="parent-watch", daemon=True).start()


def _watch(pid: int) -> None:
    # Polling, because the kernel's parent-death signal follows a thread and skips grandchildren.
    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(pid)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
