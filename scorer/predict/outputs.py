"""Answers all of a task's `outputs` from one reading of its prompt.

Those with a fit of hidden states share one set of states. For the others, each question with each
of its answers is a candidate of one request. An answer's share among those of its own question is
its probability after that question, since the question's own probability cancels.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from msgspec.structs import replace

from scorer.admission.cost import Estimate
from scorer.guard.passages import probability_of
from scorer.predict.candidates import Candidates, Labels
from scorer.predict.cost import NUMBER_BYTES, SCORE_BYTES
from scorer.predict.fitted import after_states, fitted_scores
from scorer.predict.hidden_states import StateReader, States
from scorer.predict.predictor import Input, Plan
from scorer.predict.templates import Template
from scorer.protocol.api import OutputScore, Usage
from scorer.scoring.prediction import Prediction
from scorer.scoring.probabilities import log_probabilities, softmax
from scorer.scoring.scorer import Scorer
from scorer.tasks.output import Output
from scorer.tasks.placeholders import escaped
from scorer.tasks.readouts import Float32Array
from scorer.tasks.task import Task

# A temperature that is undone again. Without it, a long question's share would round to nothing.
_FLATTENING = 1e4


class Outputs:
    def __init__(
        self,
        scorer: Scorer,
        template: Template,
        reader: StateReader,
        outputs: Mapping[str, Output],
        separator: str,
    ) -> None:
        self._reader, self._outputs, self._separator = reader, outputs, separator
        asked = ((name, output) for name, output in outputs.items() if output.needs_logprobs())
        answers = (said for name, output in asked for said in output.answers(name))
        spelled: dict[str, str | list[str]] = {
            str(number): list(map(escaped, said)) for number, said in enumerate(answers)
        }
        labels = Labels(Task(candidates=spelled))
        self._questions = Candidates(scorer, template, labels) if spelled else None
        self._hidden = [o.fit.hidden for o in outputs.values() if o.fit and o.fit.hidden]
        self._names = [text for name, o in outputs.items() for text in (name, *o.labels())]

    def plan(self, given: Input) -> Plan[Prediction]:
        work = sum(hidden.work for hidden in self._hidden) + len(self._names)
        if not self._questions:
            plan = self._states(given).then(lambda read: self._answer(read, None), work)
        elif not self._hidden:
            plan = self._asked(given).then(lambda scored: self._answer(None, scored), work)
        else:
            both = self._states(given).and_then(self._asked(given))
            plan = both.then(lambda pair: self._answer(*pair), work)
        return plan.also_counting(self._count_reply)

    def _states(self, given: Input) -> Plan[States]:
        return self._reader.plan_for(given, self._hidden[0], bool(self._questions))

    def _asked(self, given: Input) -> Plan[Prediction]:
        assert self._questions
        request = replace(given.request, separator=self._separator, temperature=_FLATTENING)
        return self._questions.plan(given._replace(request=request))

    def _answer(self, read: States | None, scored: Prediction | None) -> Prediction:
        states, usage = read or (None, Usage(0, 0, 0, 0))
        whole = Prediction({}, scored.usage if scored else usage)
        if scored and read:
            after_states(scored, usage)
        flattened = log_probabilities(scored.probabilities) if scored else []
        logs = (value * _FLATTENING for value in flattened)
        whole.outputs = {
            name: output_score(output, _next_logs(output, logs), states)
            for name, output in self._outputs.items()
        }
        if scored:  # Most of the mass is always elsewhere, since the questions are forced.
            whole.warnings = [notice for notice in scored.warnings if notice.code != "low_mass"]
        return whole

    def _count_reply(self, estimate: Estimate) -> None:
        estimate.add(reply_bytes=SCORE_BYTES * len(self._outputs) + len(self._names) * NUMBER_BYTES)
        estimate.add_quoted([(" ".join(self._names), 1)], 2)


def output_score(output: Output, logs: list[float], states: Float32Array | None) -> OutputScore:
    """`logs` are the labels' log probabilities, or the tags' log-odds."""
    scores, labels = (
        fitted_scores(output.fit, logs, [], states) if output.fit else logs,
        output.labels(),
    )
    if output.tags:
        shares = dict(zip(labels, probability_of(np.array(scores)).tolist(), strict=True))
        chosen = [tag for tag in labels if shares[tag] >= output.threshold(tag)]
        return OutputScore(choices=chosen, probabilities=shares)
    found = Prediction(dict(zip(labels, softmax(scores), strict=True)), Usage(0, 0, 0, 0))
    if rule := output.abstain:
        if rule.beyond is not None and output.fit and output.fit.hidden and states is not None:
            found.is_far = output.fit.hidden.distance(states) > rule.beyond
        found.abstained = found.is_far or found.probabilities[found.choice] < rule.below
    return found.as_output()


def _next_logs(output: Output, logs: Iterator[float]) -> list[float]:
    """Takes an output's answers from those of all, in the order of `Output.answers`."""
    count = len(output.labels())
    if not output.needs_logprobs():
        return [0.0] * count
    if not output.tags:
        return list(islice(logs, count))
    return [yes - no for no, yes in islice(zip(logs, logs, strict=True), count)]
