"""Fits a readout of hidden states: a linear discriminant for each layer, and a blend of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import log_softmax

from scorer.protocol.api import StatesReply
from scorer.tasks.readouts import SINGLE, WEIGHT, Float32Array, HiddenFit, distances
from scorer.tasks.task import Fit
from scorer.training.cross_validation import Floats, Ints, cross_val_predict, folds

# More than the other methods have: with ten rows a label, a fit that lacks two is clearly worse.
_FOLDS = 10
_PRIOR_ROWS = 250  # A round covariance counts for as much as this many rows.
_BLEND_RIDGE = 0.02
_LEAST_SCALE = 1e-3


@dataclass(frozen=True)
class _Discriminants:
    centre: Floats
    spread: Floats
    centroids: Floats  # [labels that have rows, states]
    weights: Floats  # [layers, labels, width]
    # Each layer gives two terms. One is the usual discriminant, with these `offsets`. The other
    # has these `gains` in their place, and so goes by angle: it is the better among many labels.
    offsets: Floats  # [layers, labels]
    gains: Floats  # [layers, labels]
    prior: Floats  # [labels]

    def standard(self, states: Float32Array) -> Floats:
        return (states - self.centre) / self.spread

    def terms(self, states: Float32Array) -> Floats:
        """[rows, labels, terms]"""
        by_layer = self.standard(states).reshape(len(states), len(self.weights), -1).swapaxes(0, 1)
        products = (by_layer @ self.weights.swapaxes(1, 2)).transpose(1, 2, 0)
        return np.concatenate([products + self.offsets.T, products * self.gains.T], axis=2)


class LdaFits:
    """The fits that a set of rows' states allow. `logs`, where given, are the labels' own log
    probabilities, as one more term of the blend."""

    def __init__(
        self, states: Float32Array, layers: StatesReply, gold: Ints, inputs: Ints, labels: int
    ) -> None:
        self._layers, self._gold = layers, gold
        count = len(layers.mean_layers + layers.last_layers)
        self._whole = _discriminants(states, gold, count, labels)
        self._blend = _Blend(self._whole.prior)
        self._folds = folds(gold, inputs, _FOLDS)
        self._terms = np.empty((len(gold), labels, 2 * count))
        self.distances = np.empty(len(gold))  # Each row's, from a fit that did not see it.
        for test in self._folds:
            found = _discriminants(states[~test], gold[~test], count, labels)
            self._terms[test] = found.terms(states[test])
            self.distances[test] = distances(found.standard(states[test]), found.centroids)

    def cross_validate(self, logs: Floats | None = None) -> Floats:
        """Each row's log probabilities, from a fit that did not see it."""
        return cross_val_predict(self._blend, self._with(logs), self._gold, self._folds)

    def fit(self, model: str, logs: Floats | None) -> Fit:
        whole, count = self._whole, len(self._whole.weights)
        blend = self._blend.fit(self._with(logs), self._gold).shares
        plain, angled = blend[:count, None], blend[count : 2 * count, None]
        weights = np.hstack(list(whole.weights * (plain + angled * whole.gains)[:, :, None]))
        bias = whole.prior + (plain * whole.offsets).sum(axis=0)
        hidden = replace(self._bare(), alone=logs is None, weights=_halves(weights))
        if logs is None:
            return Fit(model, bias=bias.tolist(), hidden=hidden)
        scale = max(float(blend[-1]), _LEAST_SCALE)
        return Fit(model, 1 / scale, (bias - scale * self._leaning(logs)).tolist(), hidden=hidden)

    def with_centroids(self, hidden: HiddenFit | None) -> HiddenFit:
        """They double a fit's size, and only its distances need them."""
        return replace(hidden or self._bare(), centroids=_halves(self._whole.centroids))

    def _bare(self) -> HiddenFit:
        return HiddenFit(
            mean_layers=self._layers.mean_layers,
            last_layers=self._layers.last_layers,
            centre=self._whole.centre.astype(SINGLE).tobytes(),
            spread=self._whole.spread.astype(SINGLE).tobytes(),
        )

    def _with(self, logs: Floats | None) -> Floats:
        if logs is None:
            return self._terms
        return np.concatenate([self._terms, (logs - self._leaning(logs))[:, :, None]], axis=2)

    def _leaning(self, logs: Floats) -> Floats:
        """Each label's mean, were all labels equally common: the prior already has their shares."""
        return np.asarray(np.average(logs, axis=0, weights=1 / np.bincount(self._gold)[self._gold]))


def _halves(array: Floats) -> bytes:
    most = np.finfo(WEIGHT).max
    return np.clip(array, -most, most).astype(WEIGHT).tobytes()


def _discriminants(states: Float32Array, gold: Ints, layers: int, labels: int) -> _Discriminants:
    counts = np.bincount(gold, minlength=labels)
    seen = counts > 0
    spread = states.std(axis=0, dtype=float)
    spread = np.maximum(spread, 0.01 * spread.mean() + 1e-4)  # Rounding noise is no signal.
    means = np.array([states[gold == label].mean(axis=0) for label in np.flatnonzero(seen)], float)
    centre = means.mean(axis=0)  # Each label counts the same, whatever its share of the rows.
    centroids = np.zeros((labels, len(centre)))
    centroids[seen] = (means - centre) / spread
    residuals = ((states - centre) / spread - centroids[gold]).astype(np.float32)
    by_layer = np.array(np.split(centroids, layers, axis=1))
    pairs = zip(np.split(residuals, layers, axis=1), by_layer, strict=True)
    weights = np.array([_whitened(*pair) for pair in pairs])
    squares = np.maximum((weights * by_layer).sum(axis=2), 1e-12)
    usual = squares[:, seen].mean(axis=1, keepdims=True)
    # A label with no rows is taken to be as far from a row as the usual wrong label is.
    offsets = np.where(seen, -squares / usual / 2, -0.5)
    gains = np.where(seen, np.sqrt(usual / squares), 0)
    prior = np.log(counts + 0.1)
    weights /= usual[:, :, None]
    return _Discriminants(centre, spread, centroids[seen], weights, offsets, gains, prior)


def _whitened(residuals: Float32Array, centroids: Floats) -> Floats:
    """The centroids over the shrunken covariance, by the smaller of two equal systems."""
    rows, width = residuals.shape
    ridge = _PRIOR_ROWS * max(float(np.square(residuals).mean()), 1e-2)
    if width <= rows:
        scatter = residuals.T @ residuals + ridge * np.eye(width)
        return np.asarray(solve(scatter, centroids.T, assume_a="pos").T)
    gram = residuals @ residuals.T + ridge * np.eye(rows)
    explained = solve(gram, residuals @ centroids.T, assume_a="pos").T @ residuals
    return np.asarray((centroids - explained) / ridge)


class _Blend:
    """How much each term counts: none less than nothing, and finitely on rows that separate."""

    def __init__(self, prior: Floats) -> None:
        self._prior = prior

    def predict_log_proba(self, features: Floats) -> Floats:
        return np.asarray(log_softmax(features @ self.shares + self._prior, axis=1))

    def fit(self, features: Floats, gold: Ints) -> Self:
        rows, labels, terms = features.shape
        flat = features.reshape(-1, terms)
        doubt = 1 / (rows + 2)  # As Platt has it: so many rows cannot justify more certainty.
        wanted = np.eye(labels)[gold] * (1 - doubt) + doubt / labels

        def loss(shares: Floats) -> tuple[float, Floats]:
            fitted = log_softmax((flat @ shares).reshape(rows, labels) + self._prior, axis=1)
            error = np.exp(fitted) - wanted
            value = -(fitted * wanted).sum() + _BLEND_RIDGE * (shares @ shares) / 2
            return value, error.ravel() @ flat + _BLEND_RIDGE * shares

        start, bounds = np.ones(terms), [(0, None)] * terms
        self.shares: Floats = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return self
