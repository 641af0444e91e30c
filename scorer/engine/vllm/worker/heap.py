"""Tunes glibc's heap for a model on a CPU."""

import ctypes
import platform
import threading
import time

_TRIM_SECONDS = 20


def tune_heap() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # Otherwise glibc returns each large activation to the kernel, and faults it in again.
    trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
    for option in (trim_threshold, mmap_threshold):
        libc.mallopt(option, 2**29)
    threading.Thread(target=_return_holes, args=(libc,), name="trim", daemon=True).start()


def _return_holes(libc: ctypes.CDLL) -> None:
    """Passes of many sizes leave holes in the heap, which would stay resident."""
    while True:
        time.sleep(_TRIM_SECONDS)
        libc.malloc_trim(0)
