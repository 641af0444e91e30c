"""The requests and replies of /v1/score."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from msgspec import Meta, Struct, convert

from scorer.errors import ErrorDetail, ErrorReply
from scorer.protocol.messages import Message

TokenId = Annotated[int, Meta(ge=0)]
Source = Literal["tool_output", "user_prompt"]
GuardMethod = Literal["probe", "question"]
AbstainReason = Literal["unclear", "unlike_any_label"]
# The ways in which a file may write its gold values.
LabelsAre = Literal["names", "indices", "indices_from_1", "letters", "columns"]


class ServedModel(NamedTuple):
    """What a service has loaded, as fits, kept scores and jobs record it."""

    name: str
    precision: str | None = None
    fingerprint: str | None = None  # Of the weights. Empty if the service cannot see them.

    def has_other_weights(self, other: Self) -> bool:
        return _known_to_differ(self.fingerprint, other.fingerprint)

    def differs_from(self, other: Self) -> bool:
        in_precision = _known_to_differ(self.precision, other.precision)
        return self.name != other.name or in_precision or self.has_other_weights(other)

    def __str__(self) -> str:
        said = f"{self.name} in {self.precision}" if self.precision else self.name
        return f"{said} (weights {self.fingerprint})" if self.fingerprint else said


def _known_to_differ(one: str | None, other: str | None) -> bool:
    return bool(one and other) and one != other


class ScoreRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A prompt or messages, and the candidates that might follow."""

    FOREIGN_FIELDS: ClassVar[dict[str, str]] = dict.fromkeys(
        ("text_1", "text_2", "data_1", "data_2", "queries", "documents"),
        "It belongs to vLLM's form of /v1/score, which needs `queries` and `documents`, and is not "
        "taken in a batch. To rank documents, use POST /v1/rerank.",
    ) | dict.fromkeys(
        ("label_token_ids", "query", "apply_softmax", "item_first"),
        "It belongs to SGLang's /v1/score. Here, POST /v1/score/batch with `items` such as "
        '[{"prompt": QUERY + ITEM}], and the labels as text in `candidates`. For the logprobs of '
        "token ids, add `logprob_token_ids`.",
    )

    prompt: str | None = None
    messages: list[Message] | None = None
    candidates: list[str] | dict[str, str | list[str]] | None = None
    mode: Literal["sequence", "first_token"] = "sequence"
    separator: str | None = None
    eos: bool = False
    normalize: Literal["none", "tokens", "chars"] = "none"
    temperature: Annotated[float, Meta(gt=0)] = 1.0
    top_logprobs: Annotated[int, Meta(ge=0, le=128)] = 0
    logprob_token_ids: Annotated[list[TokenId], Meta(max_length=1024)] | None = None
    model: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    task: str | dict[str, Any] | None = None
    input: dict[str, Any] | None = None
    candidate_logprobs: bool | None = None  # False lets a fitted task leave them unscored.
    cache_salt: str | None = None
    top_candidates: Annotated[int, Meta(ge=1)] | None = None
    # Where the text does not settle the separator, use this one and do not read both.
    fallback_separator: Literal["", " "] | None = None


class BatchRequest(ScoreRequest, kw_only=True):
    """Score requests in `items`. Any other field is a default for them."""

    # Left unchecked here so that one bad item does not fail its neighbours.
    items: list[Any]


class TokenLogprob(Struct):
    id: int
    token: str
    logprob: float


class CandidateScore(Struct):
    candidate: str
    probability: float
    logprob: float
    first_token_logprob: float
    is_greedy: bool
    tokens: list[TokenLogprob]


class Usage(Struct):
    prompt_tokens: int
    candidate_tokens: int
    computed_tokens: int
    cached_tokens: int


class Notice(Struct):
    """A warning: the numbers are right, but may not mean what was intended."""

    code: str
    message: str


AMONG_EXAMPLES = "among_examples"  # The code of a warning.


class WindowScore(Struct):
    """A stretch of a long text. Offsets count characters."""

    start: int
    end: int
    probability: float


class FlaggedSpan(Struct):
    """A flagged passage. Offsets count characters of the text as it was sent."""

    start: int
    end: int
    probability: float


class OutputScore(Struct, omit_defaults=True, kw_only=True):
    """One of a task's outputs. Tags have `choices`, and probabilities that need not add up to 1."""

    choice: str | None = None
    choices: list[str] | None = None
    probabilities: dict[str, float]
    expected_value: float | None = None
    abstained: bool | None = None
    abstain_reason: AbstainReason | None = None


class TaskVersion(Struct):
    """The served task that answered. `digest` changes whenever its probabilities would."""

    name: str
    digest: str


class Score(Struct, omit_defaults=True, kw_only=True):
    """The probability of each candidate, and how it came about."""

    id: str
    object: Literal["score"]
    model: str
    task: TaskVersion | None = None
    choice: str
    probabilities: dict[str, float]
    candidate_mass: float
    separator: str
    candidates: list[CandidateScore]
    top_logprobs: list[TokenLogprob] | None = None
    token_id_logprobs: list[float] | None = None
    windows: list[WindowScore] | None = None
    omitted_mass: float | None = None  # With `top_candidates`: the others have at most this.
    expected_value: float | None = None  # Only when every label is a number.
    abstained: bool | None = None  # Only from a task that can abstain.
    abstain_reason: AbstainReason | None = None  # Only if it did.
    method: GuardMethod | None = None  # This and the next two come only from the guard.
    spans: list[FlaggedSpan] | None = None
    guard: str | None = None  # A digest of the guard that answered, with its threshold.
    ranking: list[int] | None = None  # Only from a task that ranks: the best document first.
    outputs: dict[str, OutputScore] = {}  # Only from a task that has several.
    usage: Usage
    warnings: list[Notice]

    def output(self, name: str) -> "Score":
        """An output as if it were the whole reply. Tags have no one `choice`."""
        found = self.outputs[name]
        return BareScore(
            id=self.id,
            object=self.object,
            model=self.model,
            choice=found.choice or "",
            probabilities=found.probabilities,
            candidates=[],
            abstained=found.abstained,
            usage=self.usage,
            warnings=self.warnings,
        )


class BareScore(Score, kw_only=True):
    """From the guard's probe, or a fit that read only hidden states for a caller who needs no
    logprob. No candidate was scored, so `candidates` is empty."""

    candidate_mass: None = None  # type: ignore[assignment]
    separator: None = None  # type: ignore[assignment]


class OutputsScore(BareScore, kw_only=True):
    """From a task with `outputs`, which hold its choices and probabilities."""

    choice: None = None  # type: ignore[assignment]
    probabilities: dict[str, float] = {}
    candidates: list[CandidateScore] = []


def has_warning(score: Score, code: str) -> bool:
    return any(notice.code == code for notice in score.warnings)


def score_in(data: Any) -> Score:
    """A reply, from its decoded JSON."""
    if "outputs" in data:
        return convert(data, OutputsScore)
    return convert(data, Score if "candidate_mass" in data else BareScore)


class BatchReply(Struct):
    """A score or an error for each item, in order."""

    object: Literal["list"]
    data: list[
        Annotated[
            Any,
            Meta(
                extra_json_schema={
                    "anyOf": [
                        {"$ref": f"#/components/schemas/{kind.__name__}"}
                        for kind in (Score, BareScore, OutputsScore, ErrorReply)
                    ]
                }
            ),
        ]
    ]


class StatesRequest(Struct, forbid_unknown_fields=True):
    task: str | dict[str, Any]
    inputs: list[dict[str, Any]]
    cache_salt: str | None = None


class InputStates(Struct, omit_defaults=True):
    """Either `states`, in little-endian float32, or an `error`."""

    states: bytes | None = None
    error: ErrorDetail | None = None


class StatesReply(Struct):
    """An input's states are the mean over its tokens at each of `mean_layers`, and then the
    prompt's last token at each of `last_layers`."""

    mean_layers: list[int]
    last_layers: list[int]
    data: list[InputStates]
