"""Yes/no, choice and scale questions about one state, whatever the wire format."""

import json
from dataclasses import dataclass
from typing import Any

from scorer.api import ScoreRequest, Usage
from scorer.concurrency import map_together
from scorer.errors import InvalidRequest, TooLong
from scorer.questions.lettered import Lettered, ask, total_usage
from scorer.scoring.scorer import Scorer

_QUESTIONS_AT_ONCE = 16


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
    scorer: Scorer, state: str, state_param: str, questions: list[Decision], orders: int, limit: int
) -> tuple[list[Answer], Usage]:
    """Each question gets a prompt of its own, so no answer depends on its neighbours."""
    if len(questions) > limit:
        raise InvalidRequest(
            f"`questions` has {len(questions):,} entries; the limit is {limit:,} "
            "(--max-batch-items).",
            param="questions",
        )
    lettered = [
        Lettered(state, q.instructions, {str(i): text for i, text in enumerate(q.options)}, orders)
        for q in questions
    ]
    try:
        scores = await map_together(
            lambda q: ask(scorer, q, ScoreRequest()), lettered, _QUESTIONS_AT_ONCE
        )
    except TooLong as error:
        raise TooLong(state_param, error.excess, f"`{state_param}` with its question") from None
    except InvalidRequest as error:
        raise InvalidRequest(error.message, param=state_param, code=error.code) from None
    answers = [Answer(list(s.probabilities.values()), s.candidate_mass) for s in scores]
    return answers, total_usage(scores)
