"""Trains small networks that score each token from its states and the mean of the last few.

scikit-learn would need those means for every token in memory. Here they are taken after the first
layer, where a token is a few numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import StandardScaler

from scorer.guard.passages import Scores
from scorer.runtime.concurrency import stop_if_abandoned

POOL = 8  # Tokens in the mean.
_EPOCHS = 20
_AVERAGED_EPOCHS = 8  # The mean over their steps is steadier than the last step.
_BATCH_TEXTS = 16
_NOISE = 1.3  # Added to standardised states, so that no single feature is relied on.
_NOISE_ROWS = 4096
_RATE, _DECAY = 1e-3, 1e-4
_USUAL_TOKENS = 40  # Of a text.


class Example(NamedTuple):
    states: NDArray[np.float16]  # [tokens, features]
    labels: Scores
    weights: Scores  # Of each token in the loss.
    fold: int


class Networks(NamedTuple):
    """One for each fold, which it did not learn from. They share their arrays, and so each step."""

    inner: Scores  # [features, 2 * folds * units]: for the token, and then for the mean.
    bias: Scores  # [folds * units]
    output: Scores  # [folds, units]
    offset: Scores  # [folds]

    def units(self, states: Scores, pooling: sparse.csr_array) -> Scores:
        """[tokens, folds, units]"""
        own, pooled = np.hsplit(states @ self.inner, 2)
        active: Scores = np.maximum(own + pooling @ pooled + self.bias, 0)
        return active.reshape(len(states), *self.output.shape)

    def scores(self, units: Scores) -> Scores:
        """[tokens, folds]"""
        return np.asarray((units * self.output).sum(axis=2) + self.offset)

    def held_out_scores(self, example: Example) -> Scores:
        states = example.states.astype(np.float32)
        return self.scores(self.units(states, _pooling([len(states)])))[:, example.fold]


def train(examples: Sequence[Example], folds: int, units: int) -> Networks:
    """By Adam, from a fixed seed. The result takes states as they are."""
    random = np.random.default_rng(0)
    centre, spread = _centre_and_spread(examples)

    def normal(deviation: float, *shape: int) -> Scores:
        return deviation * random.standard_normal(shape, np.float32)

    noise = normal(_NOISE, _NOISE_ROWS, len(centre))
    networks = Networks(
        normal((2 * len(centre)) ** -0.5, len(centre), 2 * folds * units),
        normal(0, folds * units),
        normal(0.3, folds, units),
        normal(0, folds),
    )
    first, second, late = ([np.zeros_like(array) for array in networks] for _ in range(3))
    batches = max(len(examples) // _BATCH_TEXTS, 1)
    for epoch in range(_EPOCHS):
        for index, chosen in enumerate(np.array_split(random.permutation(len(examples)), batches)):
            stop_if_abandoned()
            batch = [examples[number] for number in chosen]
            states = np.concatenate([one.states for one in batch], dtype=np.float32)
            states -= centre
            states /= spread
            states += noise[(random.integers(_NOISE_ROWS) + np.arange(len(states))) % _NOISE_ROWS]
            step = epoch * batches + index + 1
            rate = _RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for i, slope in enumerate(_slopes(networks, states, batch)):
                slope += _DECAY * networks[i]
                first[i] += 0.1 * (slope - first[i])
                second[i] += 0.001 * (slope**2 - second[i])
                networks[i][:] -= rate * first[i] / (np.sqrt(second[i]) + 1e-8)
                if epoch >= _EPOCHS - _AVERAGED_EPOCHS:
                    late[i] += networks[i] / (_AVERAGED_EPOCHS * batches)
    inner, bias, output, offset = late
    inner = (inner / spread[:, None]).astype(np.float16).astype(np.float32)  # As it is stored.
    return Networks(inner, bias - sum(np.hsplit(centre @ inner, 2)), output, offset)


def _centre_and_spread(examples: Sequence[Example]) -> tuple[Scores, Scores]:
    scaler = StandardScaler()
    for start in range(0, len(examples), 64):  # In float32, they would take twice the memory.
        part = examples[start : start + 64]
        scaler.partial_fit(np.concatenate([one.states for one in part], dtype=np.float32))
    return scaler.mean_.astype(np.float32), scaler.scale_.astype(np.float32)


def _slopes(networks: Networks, states: Scores, batch: Sequence[Example]) -> list[Scores]:
    """Of the weighted log loss, for each of the networks' arrays."""
    lengths, folds = [len(one.labels) for one in batch], len(networks.offset)
    pooling = _pooling(lengths)
    units = networks.units(states, pooling)
    labels = np.concatenate([one.labels for one in batch])[:, None]
    weights = np.concatenate([one.weights for one in batch])[:, None]
    learns = np.repeat([one.fold for one in batch], lengths)[:, None] != np.arange(folds)
    error = (expit(networks.scores(units)) - labels) * weights * learns
    error /= _BATCH_TEXTS * _USUAL_TOKENS
    back = (error[:, :, None] * networks.output * (units > 0)).reshape(len(states), -1)
    return [
        states.T @ np.hstack([back, pooling.T @ back]),
        back.sum(axis=0),
        (error[:, :, None] * units).sum(axis=0),
        error.sum(axis=0),
    ]


def _pooling(lengths: Sequence[int]) -> sparse.csr_array:
    """Takes each token to the mean of its text's last `POOL` tokens, for texts laid end to end."""
    counts = np.minimum(np.concatenate([np.arange(length) for length in lengths]) + 1, POOL)
    rows, back = np.nonzero(np.arange(POOL) < counts[:, None])
    shares = (1 / counts[rows]).astype(np.float32)
    return sparse.csr_array((shares, (rows, rows - back)), shape=(len(counts),) * 2)
