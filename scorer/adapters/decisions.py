"""Yes/no, choice and scale questions about one state, whatever the wire format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from scorer.admission.cost import Estimate
from scorer.errors import InvalidRequest, TooLong
from scorer.predict.multiple_choice import Wording, plan_question, question_size
from scorer.predict.predictor import Input, Plan, for_each
from scorer.protocol.api import ScoreRequest, Usage
from scorer.protocol.messages import ImageUrl
from scorer.scoring.prediction import Prediction, total_usage
from scorer.scoring.scorer import Scorer

_DEFAULTS = Input(ScoreRequest(), {})
_QUESTIONS_AT_ONCE = 16
_SLOW_JSON_BYTES = 2**20  # Python's own encoder would hold the GIL for long.
_ANSWER_BYTES, _OPTION_BYTES = 160, 60  # In a reply, around the texts.


class State(NamedTuple):
    text: str
    images: Sequence[ImageUrl] = ()


@dataclass(frozen=True)
class Decision:
    instructions: str
    options: list[str]


@dataclass(frozen=True)
class Answer:
    probabilities: list[float]
    label_mass: float  # The share of the model's probability that fell on any option's letter.

    @property
    def likeliest(self) -> int:
        return self.probabilities.index(max(self.probabilities))

    @property
    def choice_confidence(self) -> float:
        """0 for an even spread, 1 for certainty."""
        even = 1 / len(self.probabilities)
        return max((max(self.probabilities) - even) / (1 - even), 0.0) if even < 1 else 1.0

    @property
    def mean_level(self) -> float:
        return sum(level * p for level, p in enumerate(self.probabilities))

    @property
    def scale_confidence(self) -> float:
        """Falls with the expected distance from the likeliest level."""
        count, peak = len(self.probabilities), self.likeliest
        distance = sum(p * abs(level - peak) for level, p in enumerate(self.probabilities))
        even_distance = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        return max(1 - distance / even_distance, 0.0)


def as_prose(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if len(text := msgspec.json.encode(value)) > _SLOW_JSON_BYTES:
        return msgspec.json.format(text, indent=0).decode()  # The same, but for exponents.
    return json.dumps(value, ensure_ascii=False)


def option(name: str, description: Any) -> str:
    return f"{name}: {text}" if (text := as_prose(description)) else name


def yes_no(instructions: str, yes: Any = None, no: Any = None) -> Decision:
    """The answer's first probability is that of yes."""
    return Decision(
        instructions or "Does the text above hold true?", [option("Yes", yes), option("No", no)]
    )


def choice(instructions: str, options: list[str]) -> Decision:
    return Decision(instructions or "Which option fits the text above best?", options)


async def decide(
    scorer: Scorer, state: State, state_param: str, questions: list[Decision], orders: int
) -> tuple[list[Answer], Usage]:
    """Each question gets a prompt of its own, so no answer depends on its neighbours."""

    def plan(question: Decision) -> Plan[tuple[Answer, Usage]]:
        options = {str(index): text for index, text in enumerate(question.options)}
        wording = Wording(state.text, question.instructions, list(options), options, state.images)
        shown = " ".join(question.options)
        texts = [(state.text, 1), (question.instructions, 1), (shown, 1)]
        size = replace(question_size(texts, len(options)), images=state.images)

        def count_reply(estimate: Estimate) -> None:
            estimate.add_quoted([(shown, 1)])
            estimate.add(reply_bytes=_ANSWER_BYTES + len(options) * _OPTION_BYTES)

        asked = plan_question(scorer, _DEFAULTS, size, min(orders, len(options)), lambda: wording)
        return asked.also_counting(count_reply).then(_answer)

    try:
        whole = for_each(questions, plan, _QUESTIONS_AT_ONCE)
        await scorer.model.admit(whole.count)
        answered = await whole.run()
    except TooLong as error:
        raise TooLong(state_param, error.excess, f"`{state_param}` with its question") from None
    except InvalidRequest as error:
        message = error.message.replace("`messages`", f"`{state_param}`")
        raise InvalidRequest(message, param=state_param, code=error.code) from None
    return [each for each, _ in answered], total_usage([usage for _, usage in answered])


def _answer(prediction: Prediction) -> tuple[Answer, Usage]:
    assert prediction.detail
    shares = list(prediction.probabilities.values())
    return Answer(shares, prediction.detail.candidate_mass), prediction.usage
