"""The fits that work on the labels' logprobs, and their cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from scorer.tasks.task import Fit

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
FOLDS = 5
_RARE = 5  # Rows of a label: with fewer, some fold has none.


@dataclass(frozen=True)
class Examples:
    logs: Floats  # [rows, labels]: unfitted log probabilities; -inf where a row has fewer labels.
    gold: Ints
    readout: Floats  # [rows, token ids]
    token_ids: list[int]
    inputs: Ints  # The same number for rows with the same input.


@dataclass(frozen=True)
class Method:
    name: str
    bias: bool = False
    ridge: float | None = None  # The penalty on the readout's weights; None for no readout.


METHODS = {
    "temperature": [Method("temperature")],
    "bias": [Method("temperature and bias", bias=True)],
    "wide": [Method(f"wide readout, ridge {ridge:g}", True, ridge) for ridge in (100.0, 10.0, 1.0)],
}


def folds(gold: Ints, inputs: Ints, count: int = FOLDS) -> list[NDArray[np.bool_]]:
    """Each fold's held-out rows. Labels are spread evenly, however rare, and copies of an input
    stay together, since a fit that had seen one would seem surer than it is."""
    _, first, copy_of = np.unique(inputs, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(0).random(len(first)), gold[first]))
    fold = (np.argsort(order) % count)[copy_of]
    return [fold == number for number in np.unique(fold)]


def cross_validate(method: Method, examples: Examples) -> Floats:
    """Each row's log probabilities, from a fit that did not see it."""
    held_out = np.empty_like(examples.logs)
    for test in folds(examples.gold, examples.inputs):
        scale, bias, weights = _train(method, examples, ~test)
        readout = examples.readout[test, : weights.shape[1]]
        held_out[test] = log_softmax(
            examples.logs[test] * scale + bias + readout @ weights.T, axis=1
        )
    return held_out


def fit_all_rows(method: Method, examples: Examples, model: str) -> Fit:
    scale, bias, weights = _train(method, examples, np.arange(len(examples.gold)))
    return Fit(
        model=model,
        temperature=1 / scale,
        bias=bias.tolist() if method.bias else [],
        token_ids=examples.token_ids if method.ridge else [],
        weights=weights.tolist() if method.ridge else [],
        read_after="prompt" if method.ridge else "context",  # As `logprob_token_ids` were read.
    )


def _train(method: Method, examples: Examples, rows: Any) -> tuple[float, Floats, Floats]:
    """Multinomial logistic regression with the unfitted log probabilities as one shared term,
    which scikit-learn cannot express."""
    logs, gold = examples.logs[rows], examples.gold[rows]
    finite_logs = np.where(np.isfinite(logs), logs, 0.0)
    labels = logs.shape[1]
    readout = examples.readout[rows, : None if method.ridge else 0]
    centre, spread = readout.mean(axis=0), readout.std(axis=0) + 1e-6
    features = np.hstack([np.ones((len(gold), int(method.bias))), (readout - centre) / spread])
    # The bias has a slight penalty too, so that it stays finite on rows that separate.
    penalty = np.array([0.01] * method.bias + [method.ridge or 0.0] * readout.shape[1])
    wanted = np.eye(labels)[gold]
    # A rare label's few rows would move its bias far, and by chance.
    penalty = np.maximum(penalty, (wanted.sum(axis=0) < _RARE - 1)[:, None] * 0.5)

    def loss(flat: Floats) -> tuple[float, Floats]:
        scale, weights = flat[0], flat[1:].reshape(labels, -1)
        fitted = log_softmax(logs * scale + features @ weights.T, axis=1)
        error = np.exp(fitted) - wanted
        value = -fitted[np.arange(len(gold)), gold].sum() + (penalty * weights**2).sum() / 2
        slopes = error.T @ features + penalty * weights
        return value, np.concatenate([[(error * finite_logs).sum()], slopes.ravel()])

    size = labels * features.shape[1]
    bounds = [(1e-3, 50.0)] + [(None, None)] * size
    flat = minimize(
        loss,
        [1.0] + [0.0] * size,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": 1000},
    ).x
    found = flat[1:].reshape(labels, -1)
    weights = found[:, int(method.bias) :] / spread
    bias = (found[:, 0] if method.bias else np.zeros(labels)) - weights @ centre
    return float(flat[0]), bias, weights
