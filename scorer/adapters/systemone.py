"""TypeSafe's System One format."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from scorer.adapters import decisions
from scorer.errors import ScorerError
from scorer.protocol.api import Usage
from scorer.tasks.task import MAX_OPTIONS

Prose = str | dict[str, Any] | list[Any]


class NoulCriteria(Struct):
    true: Prose | None = None
    false: Prose | None = None


class NoulQuestion(Struct, tag="noul"):
    instructions: Prose | None = None
    criteria: NoulCriteria | None = None


class ChoiceQuestion(Struct, tag="choice"):
    criteria: Annotated[dict[str, Prose | None], Meta(min_length=1, max_length=MAX_OPTIONS)]
    instructions: Prose | None = None


class ScoreQuestion(Struct, tag="score"):
    criteria: Annotated[list[Prose], Meta(min_length=2, max_length=10)]
    instructions: Prose | None = None


AnyQuestion = NoulQuestion | ChoiceQuestion | ScoreQuestion


class SystemOneRequest(Struct):
    """Unknown fields are ignored, as TypeSafe's own service ignores them."""

    state: Prose
    questions: Annotated[dict[Annotated[str, Meta(min_length=1)], AnyQuestion], Meta(min_length=1)]
    model: str | None = None
    cache_salt: str | None = None


class NoulAnswer(Struct, tag="noul"):
    noul: float
    x_label_mass: float


class ChoiceAnswer(Struct, tag="choice"):
    choice: str
    probabilities: dict[str, float]
    confidence: float
    x_label_mass: float


class ScoreAnswer(Struct, tag="score"):
    score: float
    legend: dict[str, Prose]
    probabilities: dict[str, float]
    confidence: float
    x_label_mass: float


class SystemOneUsage(Struct):
    """`input_tokens` is what went through the model."""

    input_tokens: int
    output_tokens: int
    x_cached_tokens: int


class SystemOneReply(Struct):
    model: str
    answers: dict[str, NoulAnswer | ChoiceAnswer | ScoreAnswer]
    usage: SystemOneUsage


def read(request: SystemOneRequest) -> tuple[decisions.State, list[decisions.Decision]]:
    state = decisions.State(decisions.as_prose(request.state))
    return state, list(map(_decision, request.questions.values()))


def _decision(question: AnyQuestion) -> decisions.Decision:
    instructions = decisions.as_prose(question.instructions)
    if isinstance(question, NoulQuestion):
        criteria = question.criteria or NoulCriteria()
        return decisions.yes_no(instructions, criteria.true, criteria.false)
    if isinstance(question, ChoiceQuestion):
        return decisions.choice(
            instructions, [decisions.option(*pair) for pair in question.criteria.items()]
        )
    return decisions.choice(instructions, list(map(decisions.as_prose, question.criteria)))


def reply(
    request: SystemOneRequest, answers: list[decisions.Answer], usage: Usage, model: str
) -> SystemOneReply:
    pairs = zip(request.questions.items(), answers, strict=True)
    return SystemOneReply(
        model,
        {name: _answer(question, answer) for (name, question), answer in pairs},
        SystemOneUsage(usage.computed_tokens, 0, usage.cached_tokens),
    )


def _answer(
    question: AnyQuestion, answer: decisions.Answer
) -> NoulAnswer | ChoiceAnswer | ScoreAnswer:
    if isinstance(question, NoulQuestion):
        return NoulAnswer(answer.probabilities[0], answer.label_mass)
    if isinstance(question, ChoiceQuestion):
        names = list(question.criteria)
        by_name = dict(zip(names, answer.probabilities, strict=True))
        return ChoiceAnswer(
            names[answer.likeliest], by_name, answer.choice_confidence, answer.label_mass
        )
    legend = {str(level): text for level, text in enumerate(question.criteria)}
    by_level = dict(zip(legend, answer.probabilities, strict=True))
    return ScoreAnswer(
        answer.mean_level, legend, by_level, answer.scale_confidence, answer.label_mass
    )


class FieldProblem(Struct):
    loc: list[str]
    msg: str
    type: str


class OtherProblem(Struct):
    error_type: str
    message: str


class SystemOneError(Struct):
    detail: list[FieldProblem] | OtherProblem


def render_error(error: ScorerError) -> tuple[int, SystemOneError]:
    if error.status != 400:
        return error.status, SystemOneError(OtherProblem(error.reply().error.type, error.message))
    steps = (error.param or "").replace("[...]", "").replace("]", "").replace("[", ".").split(".")
    problem = FieldProblem(
        ["body", *filter(None, steps)], error.message, error.code or "value_error"
    )
    return 422, SystemOneError([problem])
