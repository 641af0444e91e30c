"""The plainest predictor: scores each candidate's own tokens after a prompt."""

from functools import partial

from msgspec.structs import replace

from scorer.admission.cost import Estimate
from scorer.predict.cost import CandidateSize
from scorer.predict.predictor import Input, Plan
from scorer.predict.templates import Template
from scorer.protocol.api import ScoreRequest
from scorer.runtime.concurrency import run_in_thread
from scorer.scoring.prediction import Prediction
from scorer.scoring.scorer import Scorer
from scorer.tasks.candidates import row_candidates
from scorer.tasks.task import Task


class Labels:
    """An input's candidates: those that the task lists, a column's, or else the request's."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._listed = CandidateSize(task.candidates, templated=True)

    def size(self, given: Input) -> CandidateSize:
        if self._task.candidates is not None:
            return self._listed
        return CandidateSize(self.request(given).candidates, templated=False)

    def request(self, given: Input) -> ScoreRequest:
        """The input's request, with its candidates filled in."""
        filled = row_candidates(self._task, given.values)
        return given.request if filled is None else replace(given.request, candidates=filled)


class Candidates:
    def __init__(self, scorer: Scorer, template: Template, labels: Labels) -> None:
        self._scorer, self._template, self._labels = scorer, template, labels

    def plan(self, given: Input) -> Plan[Prediction]:
        size = self._template.size(given)

        def count(estimate: Estimate) -> None:
            size.count(estimate)
            ending = self._template.ending(given)
            self._labels.size(given).count(estimate, given.request, given.values, ending)

        async def run() -> Prediction:
            return await self._scorer.score(
                await run_in_thread(lambda: self._labels.request(given)),
                partial(self._template.prompt, given),
                size.characters,
                given.context_ids,
            )

        return Plan(count, run)
