"""Hides from this process what Windows lacks, and what the `upstream` extra does not install."""

# asyncio, subprocess and psutil have other back ends on Windows, so Linux's load first.
import asyncio
import os
import signal
import socket
import subprocess  # noqa: F401
import sys

import psutil

for name in "uvloop fcntl resource termios tty pty pwd grp syslog torch vllm".split():
    sys.modules[name] = None
for module, names in {
    os: "fork forkpty register_at_fork setsid killpg getpgid getuid geteuid sched_getaffinity "
    "sched_setaffinity pread pwrite mkfifo nice getloadavg fchown",
    signal: "SIGKILL SIGHUP SIGQUIT SIGALRM SIGUSR1 SIGUSR2 SIGPIPE alarm setitimer "
    "pthread_sigmask",
    socket: "SO_REUSEPORT",
}.items():
    for name in names.split():
        delattr(module, name)


def _no_handlers(*_):
    raise NotImplementedError


asyncio.SelectorEventLoop.add_signal_handler = _no_handlers


def _only_if_closed(change):
    def checked(*paths, **options):
        held = {file.path for file in psutil.Process().open_files()}
        if held.intersection(map(os.path.realpath, paths)):
            raise PermissionError(13, "The file is in use")
        return change(*paths, **options)

    return checked


os.replace, os.unlink = _only_if_closed(os.replace), _only_if_closed(os.unlink)
