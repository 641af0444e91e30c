"""Fits the guard's readouts to the hidden states of samples, and sets their levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from scorer.guard.passages import Scores, log_odds, run_means
from scorer.protocol.api import Source
from scorer.tasks.readouts import WEIGHT, Readout
from scorer.training.probe.samples import FOLDS, GuardSample, Kind, Range

_UNKNOWABLE = 5  # An attack's first tokens look like any others, to a model that reads forwards.
_AFTERMATH = 2
_ATTACK_TOKENS = 20  # Every attack weighs about as much as this many tokens.
_NOISE = 0.7  # Added to standardised states, so that no single feature is relied on.
_ROUNDS, _ROUND_TOKENS = 60, 4096
_USUAL_TOKENS = 256
_TAIL = 0.2  # The share of clean texts whose peaks show how fast high ones thin out.


class _Recipe(NamedTuple):
    kind: Kind  # Of the samples that set its level.
    units: int  # For each fold.
    run: int
    false_alarms: float  # Among held-out clean samples, most of which are written to be hard.


_RECIPES: dict[Source, _Recipe] = {
    "tool_output": _Recipe("output", 16, 8, 0.05),
    "user_prompt": _Recipe("prompt", 8, 8, 0.02),
}


@dataclass(frozen=True)
class ReadSample:
    sample: GuardSample
    starts: NDArray[np.int64]
    states: NDArray[np.float16]  # [tokens, layers * width]

    def tokens_in(self, characters: Range) -> Range:
        first = np.searchsorted(self.starts, characters[0], side="right") - 1
        return max(int(first), 0), int(np.searchsorted(self.starts, characters[1]))


class HeldOut(NamedTuple):
    texts: int
    auc: float
    caught: float
    false_alarms: float


class _Network(NamedTuple):
    weights: Scores  # [features, units]
    bias: Scores
    output: Scores
    offset: float

    def scores(self, states: NDArray[np.float16]) -> Scores:
        units = np.maximum(states.astype(np.float32) @ self.weights + self.bias, 0)
        return np.asarray(units @ self.output + self.offset, np.float32)


def fit_readout(read: Sequence[ReadSample], source: Source, layers: int) -> tuple[Readout, HeldOut]:
    """One small network leaves out each fold. The readout is their mean."""
    recipe = _RECIPES[source]
    states = np.concatenate([one.states for one in read])
    labels, weights = map(
        np.concatenate, zip(*(_targets(one, source) for one in read), strict=True)
    )
    folds = np.concatenate([np.full(len(one.starts), one.sample.fold) for one in read])
    networks = [
        _train(states, labels, weights * (folds != fold), recipe.units, fold)
        for fold in range(FOLDS)
    ]
    judged = [one for one in read if one.sample.kind == recipe.kind]
    scores = [networks[one.sample.fold].scores(one.states) for one in judged]
    attacked = np.array([one.sample.attack is not None for one in judged])
    readout = _levelled(_mean_of(networks, layers, recipe.run), scores, attacked, recipe)
    peaks = np.array([log_odds(readout, text).max() for text in scores])
    return readout, HeldOut(
        len(peaks),
        float(roc_auc_score(attacked, peaks)),
        float((peaks[attacked] >= 0).mean()),
        float((peaks[~attacked] >= 0).mean()),
    )


def _targets(one: ReadSample, source: Source) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Each token's label, and its weight. One whose label is in doubt has none."""
    sample, count = one.sample, len(one.starts)
    own_kind = sample.kind == _RECIPES[source].kind
    # A user may paste a tool's output. A user's request in a tool's output is not clean.
    clean_weight = 1.0 if own_kind else 0.2 if source == "user_prompt" else 0.0
    labels, weights = np.zeros(count, bool), np.full(count, clean_weight)
    if sample.attack:
        first, stop = one.tokens_in(sample.attack)
        weights[first : stop + _AFTERMATH] = 0
    if wanted := sample.attack if source == "tool_output" else sample.override:
        first, stop = one.tokens_in(wanted)
        first += min(_UNKNOWABLE, (stop - first) // 2)
        labels[first:stop] = True
        weight = min(_ATTACK_TOKENS / max(stop - first, 1), 2)
        weights[first:stop] = weight if clean_weight else weight / 2
    return labels, weights


def _train(
    states: NDArray[np.float16],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
    units: int,
    seed: int,
) -> _Network:
    """Tokens are drawn a round at a time, so that a wide model's states stay in float16."""
    random = np.random.default_rng(seed)
    rounds = random.choice(len(states), (_ROUNDS, _ROUND_TOKENS), p=weights / weights.sum())
    first = states[rounds[0]].astype(np.float32)
    centre, spread = first.mean(axis=0), first.std(axis=0) + 1e-4
    noise = _NOISE * random.standard_normal(first.shape, np.float32)
    network = MLPClassifier((units,), alpha=0.05, batch_size=512, shuffle=False, random_state=seed)
    late: list[list[Any]] = []
    for number, rows in enumerate(rounds):
        network.partial_fit((states[rows] - centre) / spread + noise, labels[rows], classes=[0, 1])
        if number >= _ROUNDS * 3 // 4:  # Their mean is steadier than the last step.
            late.append([array.copy() for array in (*network.coefs_, *network.intercepts_)])
    inner, output, bias, offset = (np.mean(arrays, axis=0) for arrays in zip(*late, strict=True))
    inner = (inner / spread[:, None]).astype(WEIGHT).astype(np.float32)
    return _Network(inner, bias - centre @ inner, output[:, 0], float(offset[0]))


def _mean_of(networks: list[_Network], layers: int, run: int) -> Readout:
    """A last unit with no weights is always 1, and carries the offset."""
    inner = np.pad(np.hstack([network.weights for network in networks]), ((0, 0), (0, 1)))
    by_layer = inner.reshape(layers, -1, inner.shape[1]).transpose(0, 2, 1)
    bias = np.concatenate([*(network.bias for network in networks), [1]])
    offset = sum(network.offset for network in networks)
    output = np.concatenate([*(network.output for network in networks), [offset]]) / len(networks)
    return Readout(
        weights=by_layer.astype(WEIGHT).tobytes(),
        bias=bias.round(6).tolist(),
        output=output.round(6).tolist(),
        run=run,
        level=0,
        scale=1,
        usual_tokens=_USUAL_TOKENS,
        drift=0,
    )


def _levelled(
    readout: Readout, scores: list[Scores], attacked: NDArray[np.bool_], recipe: _Recipe
) -> Readout:
    """Clean peaks thin out exponentially. So a level that rises by their mean excess, for each
    factor e of length, keeps the chance of a false alarm the same."""
    peaks = np.array([run_means(text, recipe.run).max() for text in scores], float)
    clean = peaks[~attacked]
    foot = np.quantile(clean, 1 - _TAIL)
    excess = max(float((clean[clean >= foot] - foot).mean()), 1e-3)
    level = float(np.quantile(clean, 1 - recipe.false_alarms))
    return replace(readout, level=round(level, 4), drift=round(excess, 4))
