"""Labels that are numbers, and so have a mean."""

import math
import re
from collections.abc import Iterable, Mapping

_NUMBER = re.compile(r"\s*[+-]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)\s*")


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
