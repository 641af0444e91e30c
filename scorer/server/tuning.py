"""Settings of the front end's process that keep large requests from harming others."""

import ctypes
import gc
import platform
import sys
from contextlib import suppress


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
