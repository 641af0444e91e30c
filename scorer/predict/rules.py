"""A task's rules: what a request may send, which label wins, and when to abstain or warn."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.predict.predictor import Input, Plan, Predictor
from scorer.protocol.api import AMONG_EXAMPLES, Notice
from scorer.scoring.prediction import Prediction

Rule = Callable[[Prediction, Input], None]


class WithRules(NamedTuple):
    """Gives a request its task's score fields, and applies the `rules` to the answer in order."""

    inner: Predictor
    model: Model
    fields: Mapping[str, Any]
    defaults: Mapping[str, Any]  # A request may override these.
    refused: Collection[str]  # And it may not send these.
    rules: list[Rule]

    def plan(self, given: Input) -> Plan[Prediction]:
        self.model.check_name(self.fields.get("model"))
        if name := next((name for name in given.sent if name in self.refused), None):
            raise InvalidRequest(
                f"`{name}` is decided by the task; leave it out.", param=name, code="set_by_task"
            )

        def ruled(prediction: Prediction) -> Prediction:
            for rule in self.rules:
                rule(prediction, given)
            return prediction

        defaults = {k: v for k, v in self.defaults.items() if k not in given.sent}
        request = replace(given.request, task=None, input=None, **self.fields, **defaults)
        return self.inner.plan(given._replace(request=request)).then(ruled)


def choose_by_threshold(label: str, threshold: float, prediction: Prediction, _: Input) -> None:
    shares = prediction.probabilities
    likeliest_other = max((k for k in shares if k != label), key=shares.__getitem__, default=label)
    prediction.decided = label if shares[label] >= threshold else likeliest_other


def abstain_below(least: float, prediction: Prediction, _: Input) -> None:
    is_unsure = prediction.probabilities[prediction.choice] < least
    prediction.abstained = is_unsure or bool(prediction.abstained)


def warn_of_examples(is_example: Callable[..., bool], prediction: Prediction, given: Input) -> None:
    if is_example(given.values):
        said = "The task shows this input with its answer, so the score tests nothing."
        prediction.warnings.append(Notice(AMONG_EXAMPLES, said))
