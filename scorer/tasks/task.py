"""What a task file holds."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from scorer.api import Message, Notice, ScoreRequest, TokenId
from scorer.errors import InvalidRequest, quoted
from scorer.tasks.gold_forms import LabelsAre
from scorer.tasks.guard_probe import Probe, ProbeFit
from scorer.tasks.hidden import HiddenFit
from scorer.tasks.placeholders import split

FORMAT_VERSION = 2
MAX_OPTIONS = 255
BENIGN, INJECTION = "benign", "injection"  # The guard's labels.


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


class Fit(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Each label's score becomes its log probability / `temperature` + its `bias` + its row of
    `weights` times the logprobs of `token_ids` + what `hidden` gives it."""

    model: str
    temperature: Annotated[float, Meta(gt=0)] = 1.0
    bias: list[float] = []
    token_ids: Annotated[list[TokenId], Meta(max_length=1024)] = []
    weights: list[list[float]] = []
    # Where `token_ids` are read. The two differ only if a token spans the join.
    read_after: Literal["context", "prompt"] = "context"
    # The join for a prompt that does not settle it. A fit must not meet another than it learned.
    fallback_separator: Literal["", " "] = ""
    precision: str | None = None
    hidden: HiddenFit | None = None


class Shot(Struct, forbid_unknown_fields=True):
    """A worked example, shown before the input."""

    input: dict[str, Any]
    label: str


class Abstain(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Declines a choice whose probability is `below` this, or an input whose distance from the
    fitted rows is `beyond` this."""

    below: Annotated[float, Meta(ge=0, le=1)] = 0.0
    beyond: Annotated[float, Meta(ge=0, le=1e100)] | None = None


class Task(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] | None = None
    # Score fields. None leaves one to the request.
    prompt: str | None = None
    messages: list[Message] | None = None
    candidates: list[str] | dict[str, str | list[str]] | None = None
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

    def score_fields(self) -> dict[str, Any]:
        """The score fields that the task sets, unexpanded. A request may not send them."""
        names = (name for name in ScoreRequest.__struct_fields__ if name in self.__struct_fields__)
        fields = {name: getattr(self, name) for name in names if name != "candidate_logprobs"}
        return {name: value for name, value in fields.items() if value is not None}

    def applied_to(self, request: ScoreRequest) -> ScoreRequest:
        join = self.fit.fallback_separator if self.fit else request.fallback_separator
        return msgspec.structs.replace(request, fallback_separator=join, **self.score_fields())

    def columns(self) -> list[str]:
        """The input columns that a request needs. The gold column is not among them."""
        source = self.candidates_from
        sources = [source] if isinstance(source, str) else source or []
        return list(dict.fromkeys([*self.text_columns(), *sources]))

    def text_columns(self) -> list[str]:
        """Those that placeholders name."""
        texts = [self.prompt or "", *self._candidate_texts()]
        for message in self.messages or ():
            content = message.content or ""
            texts += (
                [content] if isinstance(content, str) else [part.text or "" for part in content]
            )
        if self.question:
            texts += [
                self.question.state,
                self.question.instructions,
                *self.question.descriptions.values(),
            ]
        return list(dict.fromkeys(column for text in texts for column in split(text)[1]))

    def fixed_labels(self) -> list[str] | None:
        """The labels, if they are the same for every row."""
        parts = [split(label) for label in self.candidates or ()]
        if not parts or any(columns for _, columns in parts):
            return None
        return list(dict.fromkeys(literals[0] for literals, _ in parts))

    def check_fitted_on(self, model: str) -> None:
        if (fit := self._any_fit()) and fit.model != model:
            raise InvalidRequest(
                f"The task was fitted on {quoted(fit.model, 200)}, and this service has "
                f"{quoted(model, 200)}. Serve that model, or run "
                f"`scorer {'fit-guard' if self.probe else 'calibrate'}` on this one.",
                param="task",
                code="fitted_on_another_model",
            )

    def needs_every_label(self) -> str | None:
        """The table that rules out `top_candidates`, since it reworks the labels' scores."""
        tables = ("question", "window", "fit", "probe", "abstain")
        return next((name for name in tables if getattr(self, name)), None)

    def precision_notice(self, precision: str | None) -> Notice | None:
        """Another precision moves a fit's inputs a little, where another model voids them."""
        fitted = fit.precision if (fit := self._any_fit()) else None
        if not fitted or precision in (None, "", fitted):
            return None
        return Notice(
            "fitted_in_another_precision",
            f"The task was fitted in {quoted(fitted)}, and this service runs in "
            f"{quoted(precision or '')}. Check it with `scorer eval`, or fit it again.",
        )

    def threshold_notice(self) -> Notice | None:
        """Nothing is said of a task that looks like a guard, wherever it is being used."""
        if self.threshold is None or self.window or INJECTION in (self.fixed_labels() or ()):
            return None
        return Notice(
            "threshold_unused",
            "The task's `threshold` has no effect unless it is served as the guard. To decline "
            "unsure answers, set `below` in an `[abstain]` table.",
        )

    def label_list_column(self) -> str | None:
        """Hugging Face data keeps each option's key, such as "A", in a list beside the texts."""
        source = self.candidates_from
        parent, dot, field = source.rpartition(".") if isinstance(source, str) else ("", "", "")
        return f"{parent}.label" if dot and field != "label" else None

    def flagged_label(self, labels: list[str]) -> str:
        """Which of its two `labels` the threshold is about."""
        if self.window:
            return self.window.highest
        return INJECTION if INJECTION in labels else labels[1]

    def without_probe(self) -> "Task":
        """The question alone, as it was before guards had probes."""
        return msgspec.structs.replace(self, probe=None)

    def _any_fit(self) -> Fit | ProbeFit | None:
        return self.probe.fit if self.probe else self.fit

    def _candidate_texts(self) -> list[str]:
        groups = self.candidates.values() if isinstance(self.candidates, dict) else ()
        return [
            *(self.candidates or ()),
            *(s for g in groups for s in ([g] if isinstance(g, str) else g)),
        ]

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data
