"""Brings hidden states to the scale on which a fit reads them, as `HiddenFit` will."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from scorer.protocol.api import StatesReply
from scorer.tasks.readouts import SINGLE, WEIGHT, Float32Array, HiddenFit, by_root_mean_square


class Standardizer(NamedTuple):
    layers: StatesReply
    centre: Float32Array
    spread: Float32Array
    normalized: bool

    @classmethod
    def of(
        cls, states: Float32Array, centre: NDArray[Any], layers: StatesReply, normalized: bool
    ) -> Self:
        spread = states.std(axis=0, dtype=float)
        spread = np.maximum(spread, 0.01 * spread.mean() + 1e-4)  # Rounding noise is no signal.
        return cls(layers, centre.astype(SINGLE), spread.astype(SINGLE), normalized)

    @property
    def parts(self) -> int:
        return len(self.layers.mean_layers + self.layers.last_layers)

    def standard(self, states: Float32Array) -> Float32Array:
        """What distances are measured between."""
        return (states - self.centre) / self.spread

    def features(self, states: Float32Array) -> Float32Array:
        """What weights multiply."""
        standard, width = self.standard(states), len(self.centre) // self.parts
        return by_root_mean_square(standard, width) if self.normalized else standard

    def table(self, weights: NDArray[Any] | None = None, alone: bool = False) -> HiddenFit:
        return HiddenFit(
            alone=alone,
            normalized=self.normalized,
            mean_layers=self.layers.mean_layers,
            last_layers=self.layers.last_layers,
            centre=self.centre.tobytes(),
            spread=self.spread.tobytes(),
            weights=b"" if weights is None else as_halves(weights),
        )


def as_halves(array: NDArray[Any]) -> bytes:
    most = np.finfo(WEIGHT).max
    return np.clip(array, -most, most).astype(WEIGHT).tobytes()
