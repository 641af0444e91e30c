"""OpenAI's Decisions format."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scorer.adapters import decisions
from scorer.errors import InvalidRequest, quoted
from scorer.protocol.api import Usage
from scorer.protocol.messages import ContentPart, ImageUrl
from scorer.tasks.task import MAX_OPTIONS

Content = str | list[ContentPart]


class DecisionItem(Struct):
    """A message, a tool call or a tool's output."""

    type: Literal[
        "message",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
    ] = "message"
    role: Literal["user", "developer", "system", "assistant"] = "user"
    content: Content | None = None
    name: str = ""
    arguments: str | None = None
    input: str | None = None
    output: Content | None = None


class DecisionChoice(Struct, forbid_unknown_fields=True):
    value: str | bool
    description: str | None = None


class DecisionLevel(Struct, forbid_unknown_fields=True):
    label: str
    description: str | None = None


class _Question(Struct, forbid_unknown_fields=True, kw_only=True):
    instructions: Content
    name: str | None = None


class DecisionPredicate(_Question, tag="predicate"):
    pass


class DecisionChoices(_Question, tag="choice"):
    choices: Annotated[list[DecisionChoice], Meta(min_length=1, max_length=MAX_OPTIONS)]


class DecisionScale(_Question, tag="score"):
    levels: Annotated[list[DecisionLevel], Meta(min_length=2, max_length=MAX_OPTIONS)]


AnyQuestion = DecisionPredicate | DecisionChoices | DecisionScale


class DecisionRequest(Struct, forbid_unknown_fields=True):
    input: str | Annotated[list[DecisionItem], Meta(min_length=1)]
    questions: Annotated[list[AnyQuestion], Meta(min_length=1)]
    model: str | None = None
    cache_salt: str | None = None
    # Accepted and unused: none of these can change an answer.
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    safety_identifier: str | None = None


class PredicateDecision(Struct, tag="predicate"):
    name: str | None
    probability: float
    label_mass: float


class ChoiceProbability(Struct):
    value: str | bool
    probability: float


class ChoiceDecision(Struct, tag="choice"):
    name: str | None
    choice: str | bool
    confidence: float
    probabilities: list[ChoiceProbability]
    label_mass: float


class LevelProbability(Struct):
    value: int
    label: str
    probability: float


class ScoreDecision(Struct, tag="score"):
    name: str | None
    score: float
    confidence: float
    probabilities: list[LevelProbability]
    label_mass: float


class DecisionUsage(Struct):
    """`input_tokens` counts every prompt; all but the cached ones went through the model."""

    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class DecisionReply(Struct):
    model: str
    answers: list[PredicateDecision | ChoiceDecision | ScoreDecision]
    usage: DecisionUsage


def read(request: DecisionRequest) -> tuple[decisions.State, list[decisions.Decision]]:
    questions = [_decision(q, f"questions[{i}]") for i, q in enumerate(request.questions)]
    return _state(request), questions


def _state(request: DecisionRequest) -> decisions.State:
    """A user's messages stand as they are. A conversation becomes a transcript."""
    if isinstance(request.input, str):
        return decisions.State(request.input)
    turns, images = [], list[ImageUrl]()
    for index, item in enumerate(request.input):
        bodies = (item.content, item.arguments, item.input, item.output)
        body = next((body for body in bodies if body is not None), None)
        if body is None:
            raise InvalidRequest(f"`input[{index}]` has no content.", param=f"input[{index}]")
        speaker = f"{item.role if item.type == 'message' else item.type} {item.name}".strip()
        if isinstance(body, list):
            body = [_named_if_image(part, images) for part in body]
        turns.append((speaker, _text(body, f"input[{index}]")))
    only_user = all(speaker == "user" for speaker, _ in turns)
    said = (text if only_user else f"{speaker}: {text}" for speaker, text in turns)
    return decisions.State("\n\n".join(said), images)


def _named_if_image(part: ContentPart, images: list[ImageUrl]) -> ContentPart:
    """Images go ahead of the text, which says where each one stood."""
    if not part.image:
        return part
    images.append(part.image)
    return ContentPart("text", f"[Image {len(images)}]")


def _text(content: Content, param: str) -> str:
    if isinstance(content, str):
        return content
    for part in content:
        if part.text is None and part.refusal is None:
            raise InvalidRequest(
                f"`{param}` has a part of type {quoted(part.type)}. Only text is supported, "
                "and in `input` an image as a `data:` URL.",
                param=param,
                code="unsupported_content",
            )
    return "\n".join(part.text or part.refusal or "" for part in content)


def _decision(question: AnyQuestion, param: str) -> decisions.Decision:
    instructions = _text(question.instructions, f"{param}.instructions")
    if isinstance(question, DecisionPredicate):
        return decisions.yes_no(instructions)
    if isinstance(question, DecisionScale):
        return decisions.choice(
            instructions, [decisions.option(v.label, v.description) for v in question.levels]
        )
    if len({c.value for c in question.choices}) < len(question.choices):
        raise InvalidRequest(f"`{param}.choices` repeats a value.", param=f"{param}.choices")
    return decisions.choice(
        instructions,
        [decisions.option(decisions.as_prose(c.value), c.description) for c in question.choices],
    )


def reply(
    request: DecisionRequest, answers: list[decisions.Answer], usage: Usage, model: str
) -> DecisionReply:
    total = usage.computed_tokens + usage.cached_tokens
    details = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0}
    return DecisionReply(
        model,
        list(map(_answer, request.questions, answers)),
        DecisionUsage(total, details, 0, {"reasoning_tokens": 0}, total),
    )


def _answer(
    question: AnyQuestion, answer: decisions.Answer
) -> PredicateDecision | ChoiceDecision | ScoreDecision:
    name, shares, mass = question.name, answer.probabilities, answer.label_mass
    if isinstance(question, DecisionPredicate):
        return PredicateDecision(name, shares[0], mass)
    if isinstance(question, DecisionChoices):
        choices = [
            ChoiceProbability(c.value, p) for c, p in zip(question.choices, shares, strict=True)
        ]
        return ChoiceDecision(
            name, choices[answer.likeliest].value, answer.choice_confidence, choices, mass
        )
    levels = [
        LevelProbability(i, level.label, shares[i]) for i, level in enumerate(question.levels)
    ]
    return ScoreDecision(name, answer.mean_level, answer.scale_confidence, levels, mass)
