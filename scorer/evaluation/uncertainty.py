"""95% intervals, and the test of two results on the same rows."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri

Interval = tuple[float, float]
_Z = float(ndtri(0.975))


def share_interval(share: float, rows: int) -> Interval:
    """Wilson's, which keeps its width when every row is right."""
    pull = _Z**2 / rows
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
    return 0.0 if share == 0 else low, 1.0 if share == 1 else high


def bootstrap(
    measure: Callable[[NDArray[Any]], Mapping[str, float]], rows: int
) -> dict[str, Interval]:
    """Percentile intervals, less any of no width. `measure` takes row indices, and may leave out a
    metric that a resample does not define. The same scores give the same intervals."""
    generator = np.random.default_rng(0)
    samples: dict[str, list[float]] = {}
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for _ in range(500 if rows <= 50_000 else 100):
            for name, value in measure(generator.integers(rows, size=rows)).items():
                samples.setdefault(name, []).append(value)
    bounds = {name: np.percentile(values, [2.5, 97.5]) for name, values in samples.items()}
    return {
        name: (float(low), float(high))
        for name, (low, high) in bounds.items()
        if not math.isclose(low, high)
    }


def paired_interval(gained: int, lost: int, rows: int) -> Interval:
    """Bonett and Price's, for a change in accuracy. It keeps its width when no row changed."""
    up, down = (gained + 1) / (rows + 2), (lost + 1) / (rows + 2)
    reach = _Z * math.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    return max(up - down - reach, -1.0), min(up - down + reach, 1.0)


def paired_p_value(gained: int, lost: int) -> float:
    """McNemar's exact test, two-sided."""
    return min(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
