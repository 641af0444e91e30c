"""Fits a readout of hidden states: a linear discriminant for each layer, and a blend of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from scorer.protocol.api import StatesReply
from scorer.tasks.fit import Fit
from scorer.tasks.readouts import Float32Array, HiddenFit, distances
from scorer.training.cross_validation import Floats, Ints, cross_val_predict, folds
from scorer.training.standardizer import Standardizer, as_halves

# More than the other methods have: with ten rows a label, a fit that lacks two is clearly worse.
_FOLDS = 10
_PRIOR_ROWS = 250  # A round covariance counts for as much as this many rows.
_BLEND_RIDGE = 0.02
_LEAST_SCALE = 1e-3
_NAME_ROWS = 2  # A label's own name counts for as much.
_NEIGHBOURS, _NEIGHBOURS_SHARE, _SPREADING_STEPS = 8, 0.7, 20


class Recipe(NamedTuple):
    """What a fit learns from besides its labelled rows, and on which scale."""

    normalized: bool = False
    names: Float32Array | None = None  # The states of each label's name, read as a text.
    unlabelled: Float32Array | None = None


@dataclass(frozen=True)
class _Discriminants:
    weights: Floats  # [layers, labels, width]
    # Each layer gives two terms. One is the usual discriminant, with these `offsets`. The other
    # has these `gains` in their place, and so goes by angle: it is the better among many labels.
    offsets: Floats  # [layers, labels]
    gains: Floats  # [layers, labels]

    def terms(self, features: Float32Array) -> Floats:
        """[rows, labels, terms]"""
        by_layer = features.reshape(len(features), len(self.weights), -1).swapaxes(0, 1)
        products = (by_layer @ self.weights.swapaxes(1, 2)).transpose(1, 2, 0)
        return np.concatenate([products + self.offsets.T, products * self.gains.T], axis=2)


class LdaFits:
    """The fits that a set of rows' states allow. `logs`, where given, are the labels' own log
    probabilities, as one more term of the blend."""

    def __init__(
        self,
        states: Float32Array,
        layers: StatesReply,
        gold: Ints,
        inputs: Ints,
        labels: int,
        recipe: Recipe = Recipe(),  # noqa: B008 (a tuple)
    ) -> None:
        self._states, self._layers, self._gold, self._labels = states, layers, gold, labels
        self.recipe = recipe
        self._prior = np.log(np.bincount(gold, minlength=labels) + 0.1)
        self._blend, self._folds = _Blend(self._prior), folds(gold, inputs, _FOLDS)
        self._terms = np.empty(
            (len(gold), labels, 2 * len(layers.mean_layers + layers.last_layers))
        )
        self.distances = np.empty(len(gold))  # Each row's, from a fit that did not see it.
        for test in self._folds:
            scale, centroids = self._scale(states[~test], gold[~test])
            found = self._learned(scale, states[~test], gold[~test])
            self._terms[test] = found.terms(scale.features(states[test]))
            self.distances[test] = distances(scale.standard(states[test]), centroids)

    @cached_property
    def held_out(self) -> Floats:
        """Of the states alone."""
        return self.cross_validate()

    def loss(self) -> float:
        return -float(self.held_out[np.arange(len(self._gold)), self._gold].mean())

    def cross_validate(self, logs: Floats | None = None) -> Floats:
        """Each row's log probabilities, from a fit that did not see it."""
        return cross_val_predict(self._blend, self._with(logs), self._gold, self._folds)

    def fit(self, model: str, logs: Floats | None) -> Fit:
        scale, _ = self._scale(self._states, self._gold)
        whole, count = self._learned(scale, self._states, self._gold), scale.parts
        blend = self._blend.fit(self._with(logs), self._gold).shares
        plain, angled = blend[:count, None], blend[count : 2 * count, None]
        weights = np.hstack(list(whole.weights * (plain + angled * whole.gains)[:, :, None]))
        bias = self._prior + (plain * whole.offsets).sum(axis=0)
        hidden = scale.table(weights, alone=logs is None)
        if logs is None:
            return Fit(model, bias=bias.tolist(), hidden=hidden)
        share = max(float(blend[-1]), _LEAST_SCALE)
        return Fit(model, 1 / share, (bias - share * self._leaning(logs)).tolist(), hidden=hidden)

    def with_centroids(self, hidden: HiddenFit | None) -> HiddenFit:
        """They double a fit's size, and only its distances need them."""
        scale, centroids = self._scale(self._states, self._gold)
        return replace(hidden or scale.table(), centroids=as_halves(centroids))

    def _scale(self, states: Float32Array, gold: Ints) -> tuple[Standardizer, Float32Array]:
        """Also the centroids of the labels that have rows."""
        means = np.array([states[gold == label].mean(axis=0) for label in np.unique(gold)])
        # Each label counts the same towards the centre, whatever its share of the rows.
        scale = Standardizer.of(states, means.mean(axis=0), self._layers, self.recipe.normalized)
        return scale, scale.standard(means)

    def _learned(self, scale: Standardizer, states: Float32Array, gold: Ints) -> _Discriminants:
        """Labels spread anew in each fold, or held-out rows would teach through them."""
        features, (_, names, unlabelled) = scale.features(states), self.recipe
        if names is not None:
            features = np.concatenate([features, *[scale.features(names)] * _NAME_ROWS])
            gold = np.concatenate([gold, *[np.arange(self._labels)] * _NAME_ROWS])
        found = _discriminants(features, gold, scale.parts, self._labels)
        if unlabelled is None:
            return found
        features = np.concatenate([features, scale.features(unlabelled)])
        gold = _spread(found.terms(features).sum(axis=2), gold)
        return _discriminants(features[gold >= 0], gold[gold >= 0], scale.parts, self._labels)

    def _with(self, logs: Floats | None) -> Floats:
        if logs is None:
            return self._terms
        return np.concatenate([self._terms, (logs - self._leaning(logs))[:, :, None]], axis=2)

    def _leaning(self, logs: Floats) -> Floats:
        """Each label's mean, were all labels equally common: the prior already has their shares."""
        return np.asarray(np.average(logs, axis=0, weights=1 / np.bincount(self._gold)[self._gold]))


def _spread(scores: Floats, gold: Ints) -> Ints:
    """Label propagation, from the first rows to those with similar scores. A row that no label
    reaches gets -1. Taking the fit's own guesses as labels would only confirm its mistakes."""
    places = normalize(scores - scores.mean(axis=1, keepdims=True)).astype(np.float32)
    links = kneighbors_graph(places, _NEIGHBOURS)
    links = normalize(links + links.T, "l1")
    seeds = np.zeros_like(scores)
    seeds[np.arange(len(gold)), gold] = 1
    shares = seeds
    for _ in range(_SPREADING_STEPS):
        shares = _NEIGHBOURS_SHARE * (links @ shares) + (1 - _NEIGHBOURS_SHARE) * seeds
    guesses = np.where(shares.any(axis=1), shares.argmax(axis=1), -1)
    return np.concatenate([gold, guesses[len(gold) :]])


def _discriminants(features: Float32Array, gold: Ints, layers: int, labels: int) -> _Discriminants:
    seen = np.bincount(gold, minlength=labels) > 0
    centroids = np.zeros((labels, features.shape[1]), np.float32)
    centroids[seen] = [features[gold == label].mean(axis=0) for label in np.flatnonzero(seen)]
    by_layer = np.array(np.split(centroids, layers, axis=1), float)
    pairs = zip(np.split(features - centroids[gold], layers, axis=1), by_layer, strict=True)
    weights = np.array([_whitened(*pair) for pair in pairs])
    squares = np.maximum((weights * by_layer).sum(axis=2), 1e-12)
    usual = squares[:, seen].mean(axis=1, keepdims=True)
    # A label with no rows is taken to be as far from a row as the usual wrong label is.
    offsets = np.where(seen, -squares / usual / 2, -0.5)
    gains = np.where(seen, np.sqrt(usual / squares), 0)
    return _Discriminants(weights / usual[:, :, None], offsets, gains)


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
