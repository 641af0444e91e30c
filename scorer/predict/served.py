"""A task that is served by name: its replies say which it is, and its answers are counted."""

from scorer.predict.predictor import Input, Plan, Predictor
from scorer.protocol.api import TaskVersion
from scorer.runtime.trace import current_trace
from scorer.scoring.prediction import Prediction
from scorer.tasks.task import INJECTION, Task


class Served:
    def __init__(self, inner: Predictor, name: str, task: Task) -> None:
        self._inner, self._version = inner, TaskVersion(name, task.digest())
        self._has_own_labels = bool(task.fixed_labels() or task.outputs)

    def plan(self, given: Input) -> Plan[Prediction]:
        return self._inner.plan(given).then(self._marked)

    def _marked(self, prediction: Prediction) -> Prediction:
        prediction.task, name, trace = self._version, self._version.name, current_trace()
        for output, answer in (prediction.outputs or {"": prediction.as_output()}).items():
            if answer.abstain_reason:
                trace.abstentions.append((name, output, answer.abstain_reason))
                continue
            for choice in answer.choices or filter(None, [answer.choice]):
                # A label from a row is a user's text, and there is no end to those.
                trace.choices.append((name, output, choice if self._has_own_labels else ""))
        if prediction.method:
            trace.verdicts.append((name, prediction.choice == INJECTION))
        return prediction
