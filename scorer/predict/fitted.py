"""Applies a task's `fit` to the labels' logprobs, to the prompt's hidden states, or to both."""

import math

from msgspec.structs import replace

from scorer.admission.cost import Estimate
from scorer.predict.cost import NUMBER_BYTES, SCORE_BYTES
from scorer.predict.hidden_states import StateReader, States
from scorer.predict.predictor import Input, Plan, Predictor
from scorer.protocol.api import Usage
from scorer.scoring.prediction import Prediction
from scorer.scoring.probabilities import log_probabilities, softmax
from scorer.tasks.fit import Fit
from scorer.tasks.readouts import Float32Array, HiddenFit


class Calibrated:
    """A fit over logprobs."""

    def __init__(self, inner: Predictor, fit: Fit) -> None:
        self._inner, self.fit = inner, fit
        self.work = len(fit.token_ids) * len(fit.weights) // 8 + (
            fit.hidden.work if fit.hidden else 0
        )

    def plan(self, given: Input) -> Plan[Prediction]:
        return self.plan_logprobs(given).then(self.apply, self.work)

    def plan_logprobs(self, given: Input) -> Plan[Prediction]:
        """The inner prediction, with the logprobs of the fit's own tokens."""
        ids, asked = self.fit.token_ids, given.request.logprob_token_ids
        if self.fit.read_after == "context":
            return self._inner.plan(given._replace(context_ids=ids))

        def parted(prediction: Prediction) -> Prediction:
            assert prediction.detail
            read = prediction.detail.token_id_logprobs or []
            prediction.fit_logprobs = read[: len(ids)]
            prediction.detail.token_id_logprobs = None if asked is None else read[len(ids) :]
            return prediction

        request = replace(given.request, logprob_token_ids=ids + (asked or []))
        return self._inner.plan(given._replace(request=request)).then(parted)

    def apply(self, prediction: Prediction, states: Float32Array | None = None) -> Prediction:
        logs = log_probabilities(prediction.probabilities)
        shares = softmax(fitted_scores(self.fit, logs, prediction.fit_logprobs, states))
        prediction.probabilities = dict(zip(prediction.probabilities, shares, strict=True))
        return prediction


class HiddenReadout:
    """A fit that also reads hidden states. It abstains on an input that is `beyond` its rows."""

    def __init__(
        self,
        calibrated: Calibrated,
        hidden: HiddenFit,
        reader: StateReader,
        labels: list[str],
        beyond: float | None,
    ) -> None:
        self._calibrated, self._hidden, self._reader = calibrated, hidden, reader
        self._labels, self._beyond = labels, beyond

    def plan(self, given: Input) -> Plan[Prediction]:
        hidden, request, work = self._hidden, given.request, self._calibrated.work
        needs_labels = bool(
            not hidden.alone
            or self._calibrated.fit.token_ids
            or request.candidate_logprobs is not False
            or request.top_logprobs
            or request.logprob_token_ids is not None
        )
        states = self._reader.plan_for(given, hidden, needs_labels)
        if not needs_labels:
            return states.also_counting(self._count_reply).then(self._from_states, work)
        both = states.and_then(self._calibrated.plan_logprobs(given))
        return both.then(lambda pair: self._from_states(*pair), work)

    def _from_states(self, read: States, scored: Prediction | None = None) -> Prediction:
        states, usage = read
        prediction = scored or Prediction(dict.fromkeys(self._labels, 1.0), usage)
        if scored:
            after_states(scored, usage)
        if self._beyond is not None:
            prediction.abstained = prediction.is_far = self._hidden.distance(states) > self._beyond
        return self._calibrated.apply(prediction, states)

    def _count_reply(self, estimate: Estimate) -> None:
        estimate.add(reply_bytes=SCORE_BYTES + len(self._labels) * NUMBER_BYTES)
        estimate.add_quoted([(" ".join(self._labels), 1)])


def after_states(scored: Prediction, usage: Usage) -> None:
    """The labels were scored after a reading of the states, which had this `usage`."""
    scored.usage.computed_tokens += usage.computed_tokens
    scored.usage.cached_tokens = usage.cached_tokens
    # Its advice is to change the prompt, which would spoil the fit.
    scored.warnings = [notice for notice in scored.warnings if notice.code != "low_mass"]


def fitted_scores(
    fit: Fit, logs: list[float], readout: list[float], states: Float32Array | None = None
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
    return scores
