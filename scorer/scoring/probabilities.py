"""From logprobs to a probability map, in float64 log space, and its expected value."""

import math
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

from scorer.engine.trie import Tokens

_NUMBER = re.compile(r"\s*[+-]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)\s*")


def log_sum(logs: Collection[float]) -> float:
    peak = max(logs, default=-math.inf)
    if peak == -math.inf:
        return peak
    return peak + math.log(math.fsum(math.exp(value - peak) for value in logs))


def softmax(scores: Sequence[float], temperature: float = 1.0) -> list[float]:
    peak = max(scores)
    weights = [math.exp((score - peak) / temperature) for score in scores]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def log_probabilities(probabilities: Mapping[str, float]) -> list[float]:
    """Finite even where a probability has underflowed to zero."""
    return [math.log(max(p, sys.float_info.min)) for p in probabilities.values()]


def nearest_prefixes(sequences: Iterable[Tokens]) -> dict[Tokens, Tokens | None]:
    """For each distinct sequence, in sorted order: the longest other one that begins it."""
    nearest: dict[Tokens, Tokens | None] = {}
    open_prefixes: list[Tokens] = []
    for sequence in sorted(set(sequences)):
        while open_prefixes and sequence[: len(open_prefixes[-1])] != open_prefixes[-1]:
            open_prefixes.pop()
        nearest[sequence] = open_prefixes[-1] if open_prefixes else None
        open_prefixes.append(sequence)
    return nearest


def outermost(sequences: Iterable[Tokens]) -> list[Tokens]:
    """Those that extend no other. Their events are disjoint, and cover the rest."""
    return [sequence for sequence, prefix in nearest_prefixes(sequences).items() if prefix is None]


def disjoint_logs(logprobs: dict[Tokens, float]) -> dict[Tokens, float]:
    """Each sequence's log mass, less that of the sequences which extend it."""
    extensions: dict[Tokens, list[float]] = {}
    for sequence, prefix in nearest_prefixes(logprobs).items():
        if prefix is not None:
            extensions.setdefault(prefix, []).append(logprobs[sequence])
    disjoint = dict(logprobs)
    for sequence, taken in extensions.items():
        left = -math.expm1(min(log_sum(taken) - logprobs[sequence], 0.0))
        disjoint[sequence] += math.log(left) if left > 0 else -math.inf
    return disjoint


def number_in(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def scale_of(labels: Iterable[str]) -> list[float] | None:
    """Each label's number, if they all are one."""
    scale = []
    for label in labels:
        if (number := number_in(label)) is None:
            return None
        scale.append(number)
    return scale or None


def expected_value(probabilities: Mapping[str, float]) -> float | None:
    if not (scale := scale_of(probabilities)):
        return None
    mean = math.fsum(n * p for n, p in zip(scale, probabilities.values(), strict=True))
    return min(max(mean, min(scale)), max(scale))  # Rounding may have left the scale.
