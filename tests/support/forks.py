"""Runs a module in a process that is forked from one that has imported vLLM.

That import is two thirds of a tiny model's start, and the tests start dozens.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from scorer.runtime.parent_watch import owner_environment

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.preloaded"])


def _main(module, arguments, prelude, env, logs):
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    for name in [name for name in os.environ if name.startswith("SCORER_")]:
        del os.environ[name]
    os.environ.update(env)
    exec(prelude, {})
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


class Forked:
    """`python -m MODULE`, with the part of `subprocess.Popen` that the tests use."""

    def __init__(self, module, arguments, logs, env=None, prelude=""):
        given = module, list(map(str, arguments)), prelude, owner_environment() | (env or {}), logs
        self._process = _CONTEXT.Process(target=_main, args=given)
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def send_signal(self, number):
        os.kill(self.pid, number)

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.poll()


def run_forked(module, *arguments, prelude=""):
    """As `subprocess.run` with captured text. The code in `prelude` runs first."""
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder, "out"), Path(folder, "err")
        process = Forked(module, arguments, logs, prelude=prelude)
        try:
            code = process.wait(900)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, *(log.read_text() for log in logs))
