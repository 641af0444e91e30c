"""What the soak asks of the front end: a quick `/health`, little memory, and linear growth."""

import multiprocessing
import re
import secrets
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.bench.scaling import request
from tests.support.heavy import BATCH, COMPLETIONS, SCORE, prose
from tests.support.texts import words

MOST_GROWTH = 15  # For ten times the size. The rest is for noise.
LEAST_SECONDS, LEAST_MIB = 0.02, 4  # Smaller figures are mostly noise.


def fresh(tokens):
    return words(tokens, secrets.token_hex(8))


# Each takes 1 for the usual size, or 10.
JOBS = {
    "candidates": lambda k: (SCORE, request(45, 100 * k)),
    "batch items": lambda k: (BATCH, {"items": [request(20, 2) for _ in range(16 * k)]}),
    "repeated candidates": lambda k: (
        BATCH,
        {"items": [{}] * 64, "prompt": "a", "candidates": ["b"] * 200 * k},
    ),
    "placeholders": lambda k: (
        SCORE,
        {"task": {"prompt": "{a}" * 5000 * k + "Ice is"}, "input": {"a": ""}, "candidates": ["a"]},
    ),
    "guarded text": lambda k: ("/v1/guard", {"text": fresh(550 * k)}),
    "echoed choices": lambda k: (
        COMPLETIONS,
        {"prompt": [prose(8000)] * 4, "n": 12 * k, "echo": True, "max_tokens": 0},
    ),
    "tokenised text": lambda k: (
        "/tokenize",
        {"prompt": prose(120_000 * k), "return_token_strs": True},
    ),
}


def memory_growth(server):
    """A function that says by how many MiB the front end's peak has passed its size now."""
    folder = Path(f"/proc/{server.process.pid}")

    def peak():
        return int(re.search(r"VmHWM:\s+(\d+)", (folder / "status").read_text())[1]) / 1024

    (folder / "clear_refs").write_text("5")  # The peak starts again from the present size.
    start = peak()
    return lambda: peak() - start


def _poll_health(url, longest, stop):
    with httpx.Client(base_url=url, timeout=120) as http:
        while not stop.wait(0.02):
            started = time.perf_counter()
            http.get("/health").raise_for_status()
            longest.value = max(longest.value, time.perf_counter() - started)


@contextmanager
def health_waits(server):
    """Gives the longest wait so far as `value`. In a process, to be free of the clients' GIL."""
    longest, stop = multiprocessing.Value("d", 0), multiprocessing.Event()
    poller = multiprocessing.Process(
        target=_poll_health, args=(server.url, longest, stop), daemon=True
    )
    poller.start()
    try:
        yield longest
    finally:
        stop.set()
        poller.join()
    assert poller.exitcode == 0, "/health failed"


def grows_too_fast(server):
    """Prints each job's time and memory at two sizes, and returns the names of those that fail."""

    def cost(job, size):
        path, body = job(size)
        grown, started = memory_growth(server), time.perf_counter()
        server.http.post(path, json=body).raise_for_status()
        return time.perf_counter() - started, grown()

    failed = []
    for name, job in JOBS.items():
        cost(job, 1)
        (seconds, mib), (more_seconds, more_mib) = cost(job, 1), cost(job, 10)
        print(
            f"{name}: {seconds:.2f} s and {mib:.0f} MiB; at ten times the size, "
            f"{more_seconds:.2f} s and {more_mib:.0f} MiB",
            flush=True,
        )
        growth = more_seconds / max(seconds, LEAST_SECONDS), more_mib / max(mib, LEAST_MIB)
        if max(growth) > MOST_GROWTH:
            failed.append(name)
    return failed
