"""Keeps vLLM's output off the terminal, and finds the cause of a failure in it."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_ERROR_LINE = re.compile(r"\b(\w*(?:Error|Exception)): (.+)")
_TAIL_BYTES = 2**18


class VllmLog:
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._file = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - it lives as long as the engine.

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Redirect this process's output. Children started meanwhile stay redirected."""
        saved = {} if self._verbose else {fd: os.dup(fd) for fd in (1, 2)}
        for fd in saved:
            os.dup2(self._file.fileno(), fd)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for fd, original in saved.items():
                os.dup2(original, fd)
                os.close(original)

    def first_error(self) -> str | None:
        """Later errors are usually only the consequences of the first."""
        size = os.fstat(self._file.fileno()).st_size
        tail = os.pread(self._file.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0))
        for line in tail.decode(errors="replace").splitlines():
            if "WARNING" not in line and (found := _ERROR_LINE.search(line)):
                return f"{found[1]}: {found[2][:500]}"
        return None
