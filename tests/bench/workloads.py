"""The five shapes of request. Every word is one token for the default model."""

import secrets
import time
from dataclasses import dataclass

from tests.support.texts import intent_labels, words


@dataclass(frozen=True)
class Workload:
    name: str
    preamble: int  # Tokens that every request shares.
    new: int
    targets: tuple[float, float]  # The least p50 ratio against vLLM's server, and transformers.
    samples: tuple[int, int]  # Requests timed: for scorer and transformers, and for vLLM's server.

    def request(self, seed=None):
        """Fresh text each time, so that only the preamble can come from a cache."""
        seed = seed or secrets.token_hex(8)
        prompt = words(self.preamble, self.name) + words(self.new, seed)
        return {"prompt": prompt, "candidates": self._candidates(seed), "separator": ""}

    def _candidates(self, seed):
        if self.name == "guard":
            return [" A", " B"]
        if self.name in ("labels", "menu"):
            return [f" {label}" for label in intent_labels()]
        count, length = (4, 6) if self.name == "choices" else (8, 4)
        return [words(length, f"{seed}{n}") for n in range(count)]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("guard", 200, 40, (1.0, 1.2), (30, 30)),
        Workload("choices", 0, 25, (2.2, 2.0), (30, 30)),
        Workload("labels", 0, 45, (15, 3.5), (12, 4)),
        Workload("menu", 400, 45, (60, 4), (8, 1)),
        Workload("document", 0, 1000, (7, 1.1), (6, 2)),
    )
}


def floor(reply, cached=None):
    """The uncached context, and one token for each distinct proper prefix of the candidates."""
    paths = [tuple(token["id"] for token in entry["tokens"]) for entry in reply["candidates"]]
    inner = {path[:length] for path in paths for length in range(1, len(path))}
    usage = reply["usage"]
    return (
        usage["prompt_tokens"] - (usage["cached_tokens"] if cached is None else cached) + len(inner)
    )


def timed(work, *args):
    started = time.perf_counter()
    result = work(*args)
    return time.perf_counter() - started, result
