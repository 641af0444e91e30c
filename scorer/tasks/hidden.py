"""A fit's `[fit.hidden]` table: a readout of a prompt's hidden states, as plain data."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from scorer.tasks.guard_probe import WEIGHT

Singles = NDArray[np.float32]
SINGLE = np.dtype("<f4")
_Layers = Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=8)]


class HiddenFit(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, dict=True):
    """An input's states are the mean over its tokens at each of `mean_layers`, and then the
    prompt's last token at each of `last_layers`. They are standardised before any use."""

    alone: bool = False  # The labels' own log probabilities play no part.
    mean_layers: _Layers
    last_layers: _Layers
    centre: bytes  # float32 [states]
    spread: bytes  # float32 [states]
    weights: bytes = b""  # float16 [labels, states]
    centroids: bytes = b""  # float16 [labels that had rows, states]

    @property
    def size(self) -> int:
        return len(self.centre) // SINGLE.itemsize

    @property
    def width(self) -> int:
        return self.size // (len(self.mean_layers) + len(self.last_layers))

    @property
    def work(self) -> int:
        """How long `scores` or `distance` takes, as `off_loop` counts tokens."""
        return max(len(self.weights), len(self.centroids)) // 512

    def problem(self, labels: int) -> str | None:
        layers = len(self.mean_layers) + len(self.last_layers)
        whole = self.width * layers * SINGLE.itemsize
        if not (
            0 < whole == len(self.centre) == len(self.spread)
            and len(self.weights) in (0, labels * self.size * WEIGHT.itemsize)
            and len(self.centroids) % (self.size * WEIGHT.itemsize) == 0
            and (self.weights or not self.alone)
        ):
            return "arrays whose sizes do not suit each other, or the task's labels"
        if not all(np.isfinite(array).all() for array in self._arrays):
            return "a number that is not finite"
        return None if (self._arrays[1] > 0).all() else "a `spread` that is not positive"

    def scores(self, states: Singles) -> list[float]:
        """What each label's score gains. Empty without `weights`."""
        # Not a matrix product, whose threads would compete with the model's.
        scores: list[float] = np.einsum("ls,s", self._arrays[2], self._standard(states)).tolist()
        return scores

    def distance(self, states: Singles) -> float:
        return float(distances(self._standard(states)[None], self._arrays[3])[0])

    def _standard(self, states: Singles) -> NDArray[np.float64]:
        return np.asarray((states.astype(float) - self._arrays[0]) / self._arrays[1])

    @cached_property
    def _arrays(self) -> list[Singles]:
        return [
            np.frombuffer(self.centre, SINGLE),
            np.frombuffer(self.spread, SINGLE),
            np.frombuffer(self.weights, WEIGHT).reshape(-1, self.size).astype(np.float32),
            np.frombuffer(self.centroids, WEIGHT).reshape(-1, self.size).astype(np.float32),
        ]


def distances(rows: NDArray[np.floating], centroids: NDArray[np.floating]) -> NDArray[np.float64]:
    """From each row to its nearest centroid, as a root mean square."""
    squares = np.einsum("ls,ls->l", centroids, centroids) - 2 * np.einsum(
        "rs,ls->rl", rows, centroids
    )
    nearest = squares.min(axis=1) + np.einsum("rs,rs->r", rows, rows)
    return np.asarray(np.sqrt(np.maximum(nearest, 0) / rows.shape[1]), float)
