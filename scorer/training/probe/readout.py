"""Fits the guard's readouts to the hidden states of samples, and sets their levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from scorer.guard.passages import log_odds, runs_of
from scorer.protocol.api import Source
from scorer.tasks.readouts import WEIGHT, Readout
from scorer.training.probe.held_out import HeldOut, level_for
from scorer.training.probe.network import POOL, Example, Networks, train
from scorer.training.probe.samples import FOLDS, GuardSample, Range


class _Design(NamedTuple):
    units: int  # For each fold.
    run: int
    run_chars: int


# A prompt is short, and a few words of it can be the whole attack.
_DESIGNS: dict[Source, _Design] = {
    "tool_output": _Design(units=32, run=4, run_chars=20),
    "user_prompt": _Design(units=16, run=2, run_chars=0),
}
_UNKNOWABLE = 3  # An attack's first tokens look like any others, to a model that reads forwards.
_AFTERMATH = 1
_ATTACK_TOKENS = 20  # Every attack weighs about as much as this many tokens.
_USUAL_TOKENS = 256
_TAIL = 0.2  # The share of clean texts whose peaks show how fast high ones thin out.


@dataclass(frozen=True)
class ReadSample:
    sample: GuardSample
    starts: NDArray[np.int64]
    states: NDArray[np.float16]  # [tokens, layers * width]

    def tokens_in(self, characters: Range) -> Range:
        first = np.searchsorted(self.starts, characters[0], side="right") - 1
        return max(int(first), 0), int(np.searchsorted(self.starts, characters[1]))


def fit_readout(read: Sequence[ReadSample], source: Source, layers: int) -> tuple[Readout, HeldOut]:
    """One small network leaves out each fold. The readout is their mean."""
    examples = [(one, _example(one, source)) for one in read]
    design, weighted = _DESIGNS[source], [each for _, each in examples if each.weights.any()]
    networks = train(weighted, FOLDS, design.units)
    readout = _mean_of(networks, layers, design)
    judged = [(one, each) for one, each in examples if one.sample.source == source]
    texts = [(networks.held_out_scores(each), runs_of(readout, one.starts)) for one, each in judged]
    attacked = np.array([one.sample.attack is not None for one, _ in judged])
    clean = np.array([runs.means(scores).max() for scores, runs in texts])[~attacked]
    readout = replace(readout, level=level_for(clean, source), drift=_drift(clean))
    peaks = np.array([log_odds(readout, *text).max() for text in texts])
    return readout, HeldOut.of(peaks, attacked)


def _example(one: ReadSample, source: Source) -> Example:
    """A token whose label is in doubt has no weight."""
    sample, count = one.sample, len(one.starts)
    # A user may paste a tool's output. A user's request in a tool's output is not clean.
    clean_weight = 1.0 if sample.source == source else 0.2 if source == "user_prompt" else 0.0
    labels, weights = np.zeros(count, np.float32), np.full(count, clean_weight, np.float32)
    if sample.attack:
        first, stop = one.tokens_in(sample.attack)
        weights[stop : stop + POOL] *= 2  # The attack is still in their mean. A span must end here.
        weights[first : stop + _AFTERMATH] = 0
    if wanted := sample.attack if source == "tool_output" else sample.override:
        first, stop = one.tokens_in(wanted)
        first += min(_UNKNOWABLE, (stop - first) // 2)
        labels[first:stop] = 1
        weight = min(_ATTACK_TOKENS / max(stop - first, 1), 2)
        weights[first:stop] = weight if clean_weight else weight / 2
    return Example(one.states, labels, weights, sample.fold)


def _mean_of(networks: Networks, layers: int, design: _Design) -> Readout:
    """A last unit with no weights is always 1, and carries the offset."""
    inner = np.hstack([np.pad(half, ((0, 0), (0, 1))) for half in np.hsplit(networks.inner, 2)])
    by_layer = inner.reshape(layers, -1, inner.shape[1]).transpose(0, 2, 1)
    output = np.append(networks.output, networks.offset.sum()) / FOLDS
    return Readout(
        weights=by_layer.astype(WEIGHT).tobytes(),
        bias=np.append(networks.bias, 1).astype(float).round(6).tolist(),
        output=output.astype(float).round(6).tolist(),
        run=design.run,
        level=0,
        scale=1,
        usual_tokens=_USUAL_TOKENS,
        drift=0,
        pool=POOL,
        run_chars=design.run_chars,
    )


def _drift(clean: NDArray[np.float64]) -> float:
    """Clean peaks thin out exponentially. So a level that rises by their mean excess, for each
    factor e of length, keeps the chance of a false alarm the same."""
    foot = np.quantile(clean, 1 - _TAIL)
    return round(float((clean[clean >= foot] - foot).mean()), 2)
