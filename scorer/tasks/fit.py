"""Applies a task's fit to a score."""

import math
import sys

from scorer.api import Score
from scorer.scoring.probabilities import softmax
from scorer.tasks.task import Fit


def log_probabilities(score: Score) -> list[float]:
    """Finite even where a probability has underflowed to zero."""
    return [math.log(max(p, sys.float_info.min)) for p in score.probabilities.values()]


def fitted_probabilities(fit: Fit, logs: list[float], readout: list[float]) -> list[float]:
    """`readout` holds the logprobs of `fit.token_ids`."""
    scores = [value / fit.temperature for value in logs]
    for label, bias in enumerate(fit.bias):
        scores[label] += bias
    for label, weights in enumerate(fit.weights):
        scores[label] += math.fsum(w * x for w, x in zip(weights, readout, strict=True))
    return softmax(scores)
