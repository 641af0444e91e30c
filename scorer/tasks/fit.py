"""Applies a task's fit to a score."""

import math
import sys

from scorer.api import Score, ScoreRequest
from scorer.scoring.probabilities import softmax
from scorer.tasks.hidden import Singles
from scorer.tasks.task import Fit, Task


def skips_labels(task: Task, request: ScoreRequest) -> bool:
    """Whether neither the fit nor the caller needs a logprob."""
    if not ((fit := task.fit) and fit.hidden and fit.hidden.alone) or fit.token_ids:
        return False
    wanted = request.candidate_logprobs
    if wanted is None:
        wanted = task.candidate_logprobs
    return wanted is False and not request.top_logprobs and request.logprob_token_ids is None


def log_probabilities(score: Score) -> list[float]:
    """Finite even where a probability has underflowed to zero."""
    return [math.log(max(p, sys.float_info.min)) for p in score.probabilities.values()]


def fitted_probabilities(
    fit: Fit, logs: list[float], readout: list[float], states: Singles | None = None
) -> list[float]:
    """`readout` holds the logprobs of `fit.token_ids`, and `states` what `fit.hidden` reads."""
    is_alone = fit.hidden and fit.hidden.alone
    scores = [0.0 if is_alone else value / fit.temperature for value in logs]
    for label, bias in enumerate(fit.bias):
        scores[label] += bias
    for label, weights in enumerate(fit.weights):
        scores[label] += math.fsum(w * x for w, x in zip(weights, readout, strict=True))
    if fit.hidden and states is not None:
        for label, gain in enumerate(fit.hidden.scores(states)):
            scores[label] += gain
    return softmax(scores)
