"""The three kinds of fit, and their cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.model_selection import KFold, StratifiedKFold

from scorer.tasks.task import Fit

Floats = NDArray[np.float64]
FOLDS = 5
ROWS_FOR_A_BIAS = 5  # Of each label: one in every fold.
ROWS_FOR_THE_READOUT = 20


@dataclass(frozen=True)
class Examples:
    logs: Floats  # [rows, labels]: unfitted log probabilities; -inf where a row has fewer labels.
    gold: NDArray[np.int64]
    readout: Floats  # [rows, token ids]
    token_ids: list[int]
    fixed_labels: bool


@dataclass(frozen=True)
class Method:
    name: str
    bias: bool = False
    ridge: float | None = None  # The penalty on the readout's weights; None for no readout.


@dataclass(frozen=True)
class Trial:
    method: Method
    held_out: Floats  # Each row's log probabilities, from a fit that did not see it.


_METHODS = (
    Method("temperature"),
    Method("temperature and bias", bias=True),
    *(Method(f"wide readout, ridge {ridge:g}", True, ridge) for ridge in (100.0, 10.0, 1.0)),
)


def cross_validate(examples: Examples) -> list[Trial]:
    """Every method that there are rows enough for, simplest first."""
    counts = np.bincount(examples.gold, minlength=examples.logs.shape[1])
    rarest = counts.min() if examples.fixed_labels else 0
    splitter = StratifiedKFold if rarest >= FOLDS else KFold
    folds = list(splitter(FOLDS, shuffle=True, random_state=0).split(examples.logs, examples.gold))
    trials = []
    for method in _METHODS:
        if (method.bias and rarest < ROWS_FOR_A_BIAS) or (method.ridge and not examples.token_ids):
            continue
        held_out = np.empty_like(examples.logs)
        for train, test in folds:
            scale, bias, weights = _train(method, examples, train)
            readout = examples.readout[test, : weights.shape[1]]
            held_out[test] = log_softmax(
                examples.logs[test] * scale + bias + readout @ weights.T, axis=1
            )
        trials.append(Trial(method, held_out))
    return trials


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
