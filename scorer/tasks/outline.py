"""What a service tells of a task that it serves: enough for a job, and none of its texts."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from scorer.protocol.api import LabelsAre
from scorer.tasks.fit import Abstain
from scorer.tasks.output import Output
from scorer.tasks.rerank import Rerank
from scorer.tasks.task import Task, Window


class Outline(Struct, omit_defaults=True, kw_only=True):
    """A task without its prompt, spellings, examples and fit. `digest` changes if they do.

    `labels` may have placeholders, and `label_lengths` are the characters scored for each.
    """

    name: str
    digest: str
    labels: list[str] | None
    columns: list[str]
    # The rest says how to read rows and replies.
    text_columns: list[str]
    label_lengths: dict[str, int]
    image_columns: list[str] = []
    candidates_from: str | list[str] | None = None
    label: str | None = None
    labels_are: LabelsAre | None = None
    threshold: float | None = None
    top_candidates: int | None = None
    normalize: Literal["none", "tokens", "chars"] | None = None
    temperature: float | None = None
    window: Window | None = None
    is_fitted: bool = False
    is_guard: bool = False
    can_abstain: bool = False
    outputs: dict[str, Output] = {}
    rerank: Rerank | None = None


_COPIED = [name for name in Outline.__struct_fields__ if name in Task.__struct_fields__]


def outline_of(name: str, task: Task) -> Outline:
    labels = None if task.candidates is None else list(task.candidates)
    copied = {field: getattr(task, field) for field in _COPIED}
    copied["outputs"] = {key: _output_outline(output) for key, output in task.outputs.items()}
    copied["rerank"] = task.rerank and Rerank()
    return Outline(
        name=name,
        digest=task.digest(),
        labels=labels,
        columns=task.columns(),
        text_columns=task.text_columns,
        image_columns=task.image_columns,
        label_lengths={label: task.scored_length(label) for label in labels or ()},
        is_fitted=task.is_fitted(),
        is_guard=task.is_guard(),
        can_abstain=task.abstain is not None,
        **copied,
    )


def _output_outline(output: Output) -> Output:
    return Output(
        label=output.label,
        labels_are=output.labels_are,
        candidates=None if output.tags else output.labels(),
        tags=output.labels() if output.tags else None,
        thresholds=output.thresholds,
        abstain=output.abstain and Abstain(),
    )


class ServedTask(Task, kw_only=True):
    """Stands in a job for the task that the service has."""

    outline: Outline

    def digest(self) -> str:
        return self.outline.digest

    @cached_property
    def text_columns(self) -> list[str]:
        return self.outline.text_columns

    @cached_property
    def image_columns(self) -> list[str]:
        return self.outline.image_columns

    def scored_length(self, label: str) -> int:
        return self.outline.label_lengths.get(label) or super().scored_length(label)

    def is_fitted(self) -> bool:
        return self.outline.is_fitted

    def is_guard(self) -> bool:
        return self.outline.is_guard


def served_task(outline: Outline) -> ServedTask:
    return ServedTask(
        outline=outline,
        candidates=outline.labels,
        abstain=Abstain() if outline.can_abstain else None,
        **{field: getattr(outline, field) for field in _COPIED},
    )
