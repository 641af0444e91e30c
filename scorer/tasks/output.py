"""One of a task's `outputs`: a choice among `candidates`, or any number of `tags`."""

from typing import Annotated

from msgspec import Meta, Struct

from scorer.protocol.api import LabelsAre
from scorer.tasks.fit import Abstain, Fit

Candidates = list[str] | dict[str, str | list[str]]
_YES, _NO = ["yes", "Yes"], ["no", "No"]


class Output(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Its texts have no placeholders."""

    label: str | Annotated[list[str], Meta(min_length=1)] | None = None
    labels_are: LabelsAre | None = None
    question: str | None = None
    candidates: Candidates | None = None
    tags: list[str] | dict[str, str] | None = None  # Each may have its own question.
    thresholds: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}
    abstain: Abstain | None = None
    fit: Fit | None = None

    def labels(self) -> list[str]:
        return list(dict.fromkeys(self.tags or self.candidates or ()))

    def gold_columns(self, name: str) -> list[str]:
        """Tags may be spread over several."""
        return self.label if isinstance(self.label, list) else [self.label or name]

    def threshold(self, tag: str) -> float:
        return self.thresholds.get(tag, 0.5)

    def needs_logprobs(self) -> bool:
        return not (self.fit and self.fit.hidden and self.fit.hidden.alone)

    def questions(self, name: str) -> list[str]:
        if isinstance(self.tags, dict):
            return list(self.tags.values())
        if self.tags:
            return list(map(tag_question, self.labels()))
        return [self.question or output_question(name)]

    def answers(self, name: str) -> list[list[str]]:
        """The spellings of each answer, behind its question. A tag has a no, and then a yes."""
        questions = self.questions(name)
        if self.tags:
            pairs = [(f"{q} Answer yes or no.", said) for q in questions for said in (_NO, _YES)]
        else:
            spelled = self.candidates if isinstance(self.candidates, dict) else {}
            groups = (spelled.get(label, label) for label in self.labels())
            pairs = [(questions[0], [g] if isinstance(g, str) else g) for g in groups]
        return [[f"Question: {q}\nAnswer: {text.lstrip()}" for text in said] for q, said in pairs]


def output_question(name: str) -> str:
    return f"What is its {name}?"


def tag_question(tag: str) -> str:
    return f'Does the tag "{tag}" apply to it?'
