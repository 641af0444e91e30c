"""The fits that work on the labels' logprobs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from scorer.tasks.fit import Fit
from scorer.training.cross_validation import Floats, Ints, cross_val_predict, folds

_FOLDS = 5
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


def cross_validate(method: Method, examples: Examples) -> Floats:
    tests = folds(examples.gold, examples.inputs, _FOLDS)
    return cross_val_predict(*_problem(method, examples), examples.gold, tests)


def fit_all_rows(method: Method, examples: Examples, model: str) -> Fit:
    regression, features = _problem(method, examples)
    regression.fit(features, examples.gold)
    return Fit(
        model=model,
        temperature=1 / regression.scale,
        bias=regression.bias.tolist() if method.bias else [],
        token_ids=examples.token_ids if method.ridge else [],
        weights=regression.weights.tolist() if method.ridge else [],
        read_after="prompt" if method.ridge else "context",  # As `logprob_token_ids` were read.
    )


def _problem(method: Method, examples: Examples) -> tuple["LogprobRegression", Floats]:
    features = np.hstack([examples.logs, examples.readout]) if method.ridge else examples.logs
    return LogprobRegression(method, examples.logs.shape[1]), features


class LogprobRegression:
    """Multinomial logistic regression with the unfitted log probabilities as one shared term,
    which scikit-learn cannot express. A row's features are those, and then any readout."""

    def __init__(self, method: Method, labels: int) -> None:
        self._method, self._labels = method, labels

    def predict_log_proba(self, features: Floats) -> Floats:
        logs, readout = np.hsplit(features, [self._labels])
        return np.asarray(log_softmax(logs * self.scale + self.bias + readout @ self.weights.T, 1))

    def fit(self, features: Floats, gold: Ints) -> Self:
        method, labels = self._method, self._labels
        logs, readout = np.hsplit(features, [labels])
        finite_logs = np.where(np.isfinite(logs), logs, 0.0)
        centre, spread = readout.mean(axis=0), readout.std(axis=0) + 1e-6
        terms = np.hstack([np.ones((len(gold), int(method.bias))), (readout - centre) / spread])
        # The bias has a slight penalty too, so that it stays finite on rows that separate.
        penalty = np.array([0.01] * method.bias + [method.ridge or 0.0] * readout.shape[1])
        wanted = np.eye(labels)[gold]
        # A rare label's few rows would move its bias far, and by chance.
        penalty = np.maximum(penalty, (wanted.sum(axis=0) < _RARE - 1)[:, None] * 0.5)

        def loss(flat: Floats) -> tuple[float, Floats]:
            scale, weights = flat[0], flat[1:].reshape(labels, -1)
            fitted = log_softmax(logs * scale + terms @ weights.T, axis=1)
            error = np.exp(fitted) - wanted
            value = -fitted[np.arange(len(gold)), gold].sum() + (penalty * weights**2).sum() / 2
            slopes = error.T @ terms + penalty * weights
            return value, np.concatenate([[(error * finite_logs).sum()], slopes.ravel()])

        size = labels * terms.shape[1]
        start, bounds = [1.0] + [0.0] * size, [(1e-3, 50.0)] + [(None, None)] * size
        options = {"maxiter": 1000}
        flat = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        found = flat[1:].reshape(labels, -1)
        self.scale = float(flat[0])
        self.weights: Floats = found[:, int(method.bias) :] / spread
        self.bias: Floats = (found[:, 0] if method.bias else 0) - self.weights @ centre
        return self
