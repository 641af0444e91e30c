"""Fits an output's tags, and gives each its threshold.

Most tags have few rows, too few to say how far a score can be trusted. So all tags share one slope
from score to log-odds, and each has only a small shift of its own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import eigh
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from scorer.errors import ScorerError
from scorer.evaluation.tags import tag_figures
from scorer.protocol.api import ServedModel, StatesReply
from scorer.tasks.fit import Fit
from scorer.tasks.readouts import Float32Array
from scorer.tasks.task import Task
from scorer.training.calibration import Calibration
from scorer.training.cross_validation import Floats, Ints, Mask, folds
from scorer.training.model_selection import ALONE, UNFITTED
from scorer.training.plan import Plan
from scorer.training.queries import Asker
from scorer.training.standardizer import Standardizer

_FOLDS = 10
_RIDGES = (0.03, 0.1, 0.3, 1.0)  # For features whose mean square length is 1.
_BORROWED_ROWS = 10  # A tag's F1 is taken with this many rows at the F1 of all tags.
_LEAST_SLOPE = 1e-3
_BY_QUESTIONS = "temperature and bias"


def calibrate_tags(asker: Asker, task: Task, plan: Plan, model: ServedModel) -> Calibration:
    """Adds to the plan's notes and errors. With hidden states, no tag's question is asked, so that
    a reply costs the same however many tags there are."""
    tags, layers = task.fixed_labels() or [], asker.layers() if "hidden" in plan.methods else None
    found: Mapping[int, NDArray[Any]]
    if layers:
        found = asker.states(plan.usable(), layers, plan.errors)
    elif plan.is_by_request:
        raise ScorerError(
            "This service cannot read hidden states. Use the built-in engine, or another --method."
        )
    else:
        scored = asker.scores(plan.usable(), [], plan.errors)
        found = {number: log_odds_of(each.logs[None]) for number, each in scored.items()}
    numbers = [row.number for row in plan.usable()]
    gold = np.array([np.isin(tags, plan.gold[number]) for number in numbers])
    read: NDArray[Any] = np.array([found[number] for number in numbers])
    # Rows are spread over the folds by their rarest tag.
    rarest = np.where(gold, gold.sum(axis=0), len(gold) + 1).argmin(axis=1)
    tests = folds(rarest, np.array([plan.inputs[number] for number in numbers]), _FOLDS)

    figures = {}
    if layers:
        method, (odds, fit) = (
            ALONE,
            fit_states(read, asker.name_states(layers), layers, gold, tests),
        )
    else:
        figures[UNFITTED] = _figures(read, gold, np.full(len(tags), 0.5))
        method, (odds, slope, bias) = _BY_QUESTIONS, _platt(read, gold, tests)
        fit = Fit("", 1 / slope, bias.tolist())
    thresholds = thresholds_for(expit(odds), gold)
    figures[method] = _figures(odds, gold, thresholds)
    fit = replace(
        fit, model=model.name, precision=model.precision, fingerprint=model.fingerprint or None
    )
    by_tag = dict(zip(tags, thresholds.round(3).tolist(), strict=True))
    return Calibration(task, fit, len(gold), method, figures, thresholds=by_tag)


def log_odds_of(logs: Floats) -> Floats:
    return np.asarray(logs - np.log(np.maximum(-np.expm1(logs), 1e-16)))


def fit_states(
    states: Float32Array,
    names: Float32Array | None,
    layers: StatesReply,
    gold: Mask,
    tests: list[Mask],
) -> tuple[Floats, Fit]:
    """One ridge regression for all tags. Also gives each row's held-out log-odds."""
    scale = Standardizer.of(states, states.mean(axis=0), layers, normalized=True)
    rows, size = states.shape
    features, wanted = scale.features(states), gold.astype(float)
    if names is not None:  # Each tag's name is one more row of it.
        features, wanted = (
            np.vstack([features, scale.features(names)]),
            np.vstack([wanted, np.eye(len(names))]),
        )
    shares = gold.mean(axis=0)
    ridge = _Ridge(features / np.sqrt(size), wanted - shares)
    places = [np.flatnonzero(test) for test in tests]
    trials = {penalty: ridge.held_out(penalty, places)[:rows] + shares for penalty in _RIDGES}
    penalty = min(trials, key=lambda penalty: np.square(trials[penalty] - gold).sum())
    odds, slope, bias = _platt(trials[penalty], gold, tests)
    hidden = scale.table(slope * ridge.weights(penalty).T / np.sqrt(size), alone=True)
    return odds, Fit("", bias=(bias + slope * shares).tolist(), hidden=hidden)


def thresholds_for(probabilities: Floats, gold: Mask) -> Floats:
    """With calibrated probabilities, a tag's F1 is highest from half that F1 up (Lipton et al.
    2014). A cut that was searched for among a rare tag's few rows would follow their noise."""
    thresholds = np.full(gold.shape[1], 0.5)
    for _ in range(3):
        chosen = probabilities >= thresholds
        right, size = (chosen & gold).sum(axis=0), (chosen.sum(axis=0) + gold.sum(axis=0)) / 2
        overall = right.sum() / max(size.sum(), 1)
        f1 = (right + _BORROWED_ROWS * overall) / (size + _BORROWED_ROWS)
        thresholds = np.maximum(f1 / 2, 0.2)  # Or a tag that was not learned would go on every row.
    return thresholds


class _Ridge:
    """From one decomposition, each penalty and each fold costs little."""

    def __init__(self, features: Floats, wanted: Floats) -> None:
        self._features, self._wanted = features, wanted
        is_wide = len(features) <= features.shape[1]
        values, vectors = eigh(features @ features.T if is_wide else features.T @ features)
        self._values, vectors = values[values > 1e-6], vectors[:, values > 1e-6]
        self._basis = vectors if is_wide else features @ vectors / np.sqrt(self._values)

    def weights(self, penalty: float) -> Floats:
        dual = (self._basis / (self._values + penalty)) @ (self._basis.T @ self._wanted)
        return np.asarray(self._features.T @ dual)

    def held_out(self, penalty: float, tests: list[Ints]) -> Floats:
        """What a fit without each fold would give for it, by the hat matrix."""
        shrunk = self._basis * (self._values / (self._values + penalty))
        residuals = self._wanted - shrunk @ (self._basis.T @ self._wanted)
        for test in tests:
            leverage = shrunk[test] @ self._basis[test].T
            residuals[test] = np.linalg.solve(np.eye(len(test)) - leverage, residuals[test])
        return np.asarray(self._wanted - residuals)


def _platt(scores: Floats, gold: Mask, tests: list[Mask]) -> tuple[Floats, float, Floats]:
    """The held-out log-odds, and the slope and each tag's bias from all rows."""
    odds = np.empty_like(scores)
    for test in tests:
        slope, bias = _slope_and_bias(scores[~test], gold[~test])
        odds[test] = scores[test] * slope + bias
    return odds, *_slope_and_bias(scores, gold)


def _slope_and_bias(scores: Floats, gold: Mask) -> tuple[float, Floats]:
    """Scores are measured from the usual one of a row without the tag."""
    rows, tags = scores.shape
    usual = (scores * ~gold).sum(axis=0) / np.maximum((~gold).sum(axis=0), 1)
    spread = (scores - usual).std() + 1e-9
    terms = sparse.hstack(
        [(scores - usual).reshape(-1, 1) / spread, sparse.vstack([sparse.eye(tags)] * rows)]
    )
    # As Platt has it: so many rows cannot justify more certainty. It also gives both classes rows.
    truth = np.where(gold, 1 - 1 / (gold.sum() + 2), 1 / ((~gold).sum() + 2)).ravel()
    both = np.repeat([True, False], len(truth))
    found = LogisticRegression(max_iter=1000).fit(
        sparse.vstack([terms] * 2), both, np.append(truth, 1 - truth)
    )
    slope = max(found.coef_[0, 0], _LEAST_SLOPE) / spread
    return float(slope), found.intercept_ + found.coef_[0, 1:] - slope * usual


def _figures(odds: Floats, gold: Mask, thresholds: Floats) -> dict[str, float]:
    chosen = expit(odds) >= thresholds
    found = tag_figures(np.sum([chosen & gold, gold & ~chosen, chosen & ~gold], axis=1))
    nll = float(np.logaddexp(0, np.where(gold, -odds, odds)).mean())
    return {"nll": nll, "micro_f1": found.get("micro_f1", 0), "macro_f1": found.get("macro_f1", 0)}
