"""The five shapes of request, and how they are timed. Each word is one token for SmolLM2."""

import secrets
import time
from dataclasses import dataclass
from statistics import median

from tests.support.texts import intent_labels, words

SETTLE = 0.05  # Seconds for the last contestant's threads to stop spinning.


@dataclass(frozen=True)
class Workload:
    name: str
    preamble: int  # Tokens that every request shares.
    new: int
    targets: tuple[float, ...]  # The least lead over each of `shapes.PEERS`.
    samples: tuple[int, int]  # Requests timed: for all the others, and for vLLM's server.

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
        Workload("guard", 200, 40, (1, 1.5, 1), (40, 40)),
        Workload("choices", 0, 25, (2.2, 2, 1), (30, 30)),
        Workload("labels", 0, 45, (15, 3.5, 1), (12, 4)),
        Workload("menu", 400, 45, (60, 4, 1), (8, 1)),
        Workload("document", 0, 1000, (7, 1.5, 1), (6, 2)),
    )
}


def lead(theirs, ours, target):
    ratio = median(theirs) / median(ours)
    return f"{ratio:.2f}x ({target}x{'' if ratio >= target else ', MISSED'})"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def p50(seconds):
    return f"{1000 * median(seconds):,.0f}"


def in_turns(contestants, new_request, rounds, warm_up=True):
    """Each one's seconds and answers for the same requests."""
    seconds, answers = ([[] for _ in contestants] for _ in range(2))
    for _ in range(warm_up + rounds):
        request = new_request()
        for contestant, spent, answered in zip(contestants, seconds, answers, strict=True):
            time.sleep(SETTLE)
            elapsed, answer = timed(contestant, request)
            spent.append(elapsed)
            answered.append(answer)
    return [each[-rounds:] for each in seconds], [each[-rounds:] for each in answers]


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
