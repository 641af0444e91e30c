"""Tries each method on held-out rows, and chooses one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scorer.tasks.fit import Fit
from scorer.training import logistic
from scorer.training.cross_validation import Floats, Ints
from scorer.training.lda import LdaFits
from scorer.training.logistic import Examples
from scorer.training.queries import Normalize

UNFITTED, ALONE = "unfitted", "hidden states"


@dataclass(frozen=True)
class Trial:
    held_out: Floats  # Each row's log probabilities, from a fit that did not see it.
    fit: Callable[[str], Fit]  # On all rows, given the model's name.
    normalize: Normalize | None = None


def label_trials(
    examples: Examples, logs: Mapping[Normalize | None, Floats], methods: Collection[str]
) -> dict[str, Trial]:
    """Simplest first. `logs` has the labels' log probabilities under each `normalize`."""
    trials = {UNFITTED: Trial(examples.logs, Fit)}
    tried: list[Floats] = []
    for normalize, values in logs.items():
        if any(np.allclose(values, earlier, atol=1e-4) for earlier in tried):
            continue  # As when every label is one token.
        tried.append(values)
        variant = replace(examples, logs=values)
        for kind in methods:
            for method in () if normalize and kind == "wide" else logistic.METHODS.get(kind, ()):
                trials[f"{method.name}, normalize {normalize}" if normalize else method.name] = (
                    Trial(
                        logistic.cross_validate(method, variant),
                        partial(logistic.fit_all_rows, method, variant),
                        normalize,
                    )
                )
    return trials


def state_trials(fits: LdaFits, logs: Floats | None) -> dict[str, Trial]:
    """`logs` are the labels' log probabilities, if they were scored."""
    trials = {ALONE: Trial(fits.held_out, partial(fits.fit, logs=None))}
    if logs is not None:
        trials[f"{ALONE} and logprobs"] = Trial(
            fits.cross_validate(logs), partial(fits.fit, logs=logs)
        )
    return trials


def choose(trials: Mapping[str, Trial], gold: Ints, may_skip_labels: bool) -> str:
    """The lowest log loss. Hidden states alone, being faster, win within one standard error."""
    losses = {name: -trial.held_out[np.arange(len(gold)), gold] for name, trial in trials.items()}
    best = min(losses, key=lambda name: losses[name].mean())
    if may_skip_labels and ALONE in losses:
        extra = losses[ALONE] - losses[best]
        if extra.mean() <= extra.std() / np.sqrt(len(extra)):
            return ALONE
    return best
