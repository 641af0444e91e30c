"""What a task file holds."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from scorer.errors import InvalidRequest
from scorer.protocol.api import LabelsAre, ScoreRequest, ServedModel, Source
from scorer.protocol.messages import Message, images_of
from scorer.tasks.fit import Abstain, Fit
from scorer.tasks.output import Candidates as Candidates
from scorer.tasks.output import Output
from scorer.tasks.placeholders import escaped, split, text_of
from scorer.tasks.readouts import Probe, ProbeFit
from scorer.tasks.rerank import COLUMNS, Rerank

FORMAT_VERSION = 3
GUARD = "guard"  # The name of the built-in task.
MAX_OPTIONS = 255
BENIGN, INJECTION = "benign", "injection"  # The guard's labels.
_NOT_IN_DIGEST = ("version", "label", "labels_are", "threshold")  # They change no probability.


class Question(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Lists the candidates as lettered options under a quoted `state`, and scores the letters."""

    state: str
    instructions: str
    descriptions: dict[str, str] = {}
    orders: Annotated[int, Meta(ge=1, le=MAX_OPTIONS)] = 2


class Window(Struct, forbid_unknown_fields=True):
    """Covers a long column in overlapping pieces. The one where `highest` is likeliest counts."""

    column: str
    chars: Annotated[int, Meta(ge=16)]
    overlap: Annotated[int, Meta(ge=0)]
    highest: str


class Shot(Struct, forbid_unknown_fields=True):
    """A worked example, shown before the input."""

    input: dict[str, Any]
    label: str


class Task(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, dict=True):
    version: Annotated[int, Meta(ge=1)] | None = None
    # Score fields. None leaves one to the request.
    prompt: str | None = None
    messages: list[Message] | None = None
    candidates: Candidates | None = None
    mode: Literal["sequence", "first_token"] | None = None
    separator: str | None = None
    eos: bool | None = None
    normalize: Literal["none", "tokens", "chars"] | None = None
    temperature: float | None = None
    top_logprobs: int | None = None
    top_candidates: int | None = None
    logprob_token_ids: list[int] | None = None
    model: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    candidates_from: str | list[str] | None = None
    label: str | None = None
    labels_are: LabelsAre | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    candidate_logprobs: bool | None = None
    examples: Annotated[list[Shot], Meta(max_length=256)] = []
    abstain: Abstain | None = None
    question: Question | None = None
    window: Window | None = None
    fit: Fit | None = None
    probe: Probe | None = None
    outputs: Annotated[dict[str, Output], Meta(max_length=64)] = {}
    rerank: Rerank | None = None

    def score_fields(self) -> dict[str, Any]:
        """The score fields that the task sets, unexpanded. A request may not send them."""
        names = (name for name in ScoreRequest.__struct_fields__ if name in self.__struct_fields__)
        fields = {name: getattr(self, name) for name in names if name != "candidate_logprobs"}
        return {name: value for name, value in fields.items() if value is not None}

    def columns(self) -> list[str]:
        """The input columns that a request needs. The gold column is not among them."""
        if self.rerank:
            return COLUMNS
        return list(
            dict.fromkeys([*self.image_columns, *self.text_columns, *self.option_columns()])
        )

    def option_columns(self) -> list[str]:
        source = self.candidates_from
        return [source] if isinstance(source, str) else source or []

    @cached_property
    def text_columns(self) -> list[str]:
        """Those that placeholders name."""
        texts = prompt_texts(self.prompt, self.messages)
        texts[1:1] = [*(self.candidates or ()), *spellings_of(self.candidates)]
        if self.question:
            texts += [
                self.question.state,
                self.question.instructions,
                *self.question.descriptions.values(),
            ]
        return list(dict.fromkeys(column for text in texts for column in split(text)[1]))

    @cached_property
    def image_columns(self) -> list[str]:
        urls = (image.url for image in images_of(self.messages))
        return list(dict.fromkeys(column for url in urls for column in split(url)[1]))

    def fixed_labels(self) -> list[str] | None:
        """The labels, if they are the same for every row."""
        parts = [split(label) for label in self.candidates or ()]
        if self.rerank or not parts or any(columns for _, columns in parts):
            return None
        return list(dict.fromkeys(literals[0] for literals, _ in parts))

    def scored_length(self, label: str) -> int:
        """The characters that are scored for a label, without leading whitespace."""
        if self.question:
            return 1
        group = self.candidates.get(label, label) if isinstance(self.candidates, dict) else label
        return len("".join([group] if isinstance(group, str) else group[:1]).lstrip()) or 1

    def digest(self) -> str:
        # Sorted pairs, not sorted keys all the way down: the order of the labels matters.
        fields = sorted((k, v) for k, v in self.as_data().items() if k not in _NOT_IN_DIGEST)
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()

    def input_key(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        """The same for inputs that differ only in case or spacing. Raises for one with no text."""
        texts = (text_of(values, column) for column in self.text_columns)
        images = (getattr(cell, "data", cell) for cell in map(values.get, self.image_columns))
        return (*(" ".join(text.casefold().split()) for text in texts), *map(_digest, images))

    def is_example(self, values: Mapping[str, Any]) -> bool:
        """Whether the task shows this input with its answer, so that it tests nothing."""
        try:
            return bool(self.examples) and self.input_key(values) in self._example_keys
        except InvalidRequest:
            return False

    @cached_property
    def _example_keys(self) -> set[tuple[str, ...]]:
        return {self.input_key(shot.input) for shot in self.examples}

    def is_fitted(self) -> bool:
        return bool(self._fits() or self.probe_fit())

    def _fits(self) -> list[Fit]:
        return list(filter(None, [self.fit, *(output.fit for output in self.outputs.values())]))

    def probe_fit(self) -> ProbeFit | None:
        return self.probe.fit if self.probe else None

    def is_guard(self) -> bool:
        """A task that could serve as the guard: it has a probe, or it asks whether `text` is an
        `injection`, with a fit or in windows."""
        if self.probe or self.columns() != ["text"]:
            return bool(self.probe)
        if self.window:
            return self.window.highest == INJECTION
        return self.is_fitted() and INJECTION in (self.fixed_labels() or ())

    def ranks(self) -> bool:
        return self.rerank is not None

    def has_one_prompt(self) -> bool:
        """Whether an input has one set of hidden states for a fit to read."""
        return self.window is None

    def scores_spellings(self) -> bool:
        """Whether the candidates' own tokens are scored, and not a question's letters."""
        return self.question is None and not self.outputs

    def check_fitted_on(self, model: ServedModel) -> None:
        for fit in self._fits():
            fit.check_suits(model)

    def needs_every_label(self) -> str | None:
        """The field that rules out `top_candidates`, since it reworks the labels' scores."""
        tables = ("question", "window", "fit", "probe", "abstain", "threshold")
        return next((name for name in tables if getattr(self, name) is not None), None)

    def gold_columns(self) -> list[str]:
        """Those in which a labelled file may have the right answers."""
        if self.rerank:
            return [self.label] if self.label else ["labels", "label"]
        columns = list(filter(None, (self.label, self.label_list_column())))
        for name, output in self.outputs.items():
            columns += [*output.gold_columns(name), *(output.tags or ())]
        return columns

    def label_list_column(self) -> str | None:
        """Hugging Face data keeps each option's key, such as "A", in a list beside the texts."""
        source = self.candidates_from
        parent, dot, field = source.rpartition(".") if isinstance(source, str) else ("", "", "")
        return f"{parent}.label" if dot and field != "label" else None

    def window_label(self) -> str | None:
        return self.window.highest if self.window else None

    def flagged_label(self) -> str | None:
        """The label that is chosen from the threshold up. None if the task singles none out."""
        if self.window:
            return self.window.highest
        labels = self.fixed_labels() or []
        return INJECTION if INJECTION in labels else labels[1] if len(labels) == 2 else None

    def abstains_below(self) -> float | None:
        """A threshold that is about no one label is about whichever is chosen."""
        limits = [self.abstain.below] if self.abstain else []
        if self.threshold is not None and self.flagged_label() is None:
            limits.append(self.threshold)
        return max(limits, default=None)

    def with_choices(self, source: Source | None, threshold: float | None) -> "Task":
        """A guard, with those of a request's `source` and `threshold` that it gave."""
        probe = self.probe and replace(self.probe, source=source or self.probe.source)
        threshold = self.threshold if threshold is None else threshold
        return replace(self, probe=probe, threshold=threshold)

    def without_probe(self) -> "Task":
        """The question alone, as it was before guards had probes."""
        return replace(self, probe=None)

    def for_output(self, name: str) -> "Task":
        """An output as if it were the whole task, for reading its gold values and fitting it."""
        output = self.outputs[name]
        return replace(
            self,
            outputs={},
            candidates=list(map(escaped, output.labels())),
            label=output.gold_columns(name)[0],
            labels_are=output.labels_are,
            candidate_logprobs=False,
            abstain=output.abstain,
            fit=output.fit,
        )

    def for_states(self) -> "Task":
        """What decides the hidden states that a fit reads. Only a question shows its labels."""
        if self.outputs and self.prompt is not None:  # The last token sums up the text.
            return replace(self, prompt=self.prompt + self.line_end() + "Category:", outputs={})
        if self.question or self.examples or not self.fixed_labels():
            return replace(self, outputs={})
        return replace(self, candidates=None)

    def line_end(self) -> str:
        """What it takes to begin a new line after the prompt."""
        return "" if self.prompt is None or self.prompt.endswith("\n") else "\n"

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


def _digest(image: object) -> str:
    return hashlib.sha256(image if isinstance(image, bytes) else ascii(image).encode()).hexdigest()


def spellings_of(candidates: Candidates | None) -> list[str]:
    if not isinstance(candidates, dict):
        return list(candidates or ())
    return [
        s for group in candidates.values() for s in ([group] if isinstance(group, str) else group)
    ]


def prompt_texts(prompt: str | None, messages: list[Message] | None) -> list[str]:
    texts = [prompt or ""]
    for message in messages or ():
        content = message.content or ""
        texts += [content] if isinstance(content, str) else [part.text or "" for part in content]
    return texts
