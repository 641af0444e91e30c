"""Asks a question as lettered options, in several orders, and averages the log-odds."""

import itertools
import re
from dataclasses import dataclass
from string import ascii_uppercase

from msgspec.structs import astuple, replace

from scorer.api import Message, Score, ScoreRequest, Usage
from scorer.concurrency import map_together, off_loop
from scorer.errors import InvalidRequest
from scorer.questions.cross_references import refers_to_options
from scorer.scoring.probabilities import softmax
from scorer.scoring.scorer import Scorer
from scorer.tasks.task import MAX_OPTIONS

_TWO_LETTERS = ["".join(pair) for pair in itertools.product(ascii_uppercase, repeat=2)]
_ORDERS_AT_ONCE = 8


@dataclass(frozen=True)
class Lettered:
    state: str
    instructions: str
    options: dict[str, str]  # Each label, and the text shown for it.
    orders: int


def fenced(text: str) -> str:
    """Quotes text unchanged, in a Markdown fence longer than any run of backticks in it."""
    fence = "`" * (max(map(len, re.findall("```+", text)), default=2) + 1)
    return f"{fence}\n{text}\n{fence}"


def first_order(scorer: Scorer, question: Lettered) -> list[Message]:
    codes = _codes(scorer, question)
    return _asked(question, codes, *_shown(scorer, question))


def _asked(question: Lettered, codes: list[str], state: str, shown: list[str]) -> list[Message]:
    menu = "\n".join(f"{code}) {text}" for code, text in zip(codes, shown, strict=True))
    # The state goes first, so that every question and order shares its prefill. Fitted tasks
    # depend on this wording: changing it needs a new task format version.
    letter = "letter" if len(codes[0]) == 1 else "letters"
    content = f"{state}\n\n{question.instructions}\n{menu}\nAnswer with only the {letter}."
    return [Message("user", content)]


def _codes(scorer: Scorer, question: Lettered) -> list[str]:
    if not scorer.model.template.source:
        raise InvalidRequest(
            "This model has no chat template, which a lettered question needs. Serve a chat model.",
            param="messages",
            code="no_chat_template",
        )
    labels = list(question.options)
    if not 1 <= len(labels) <= MAX_OPTIONS:
        raise InvalidRequest(
            f"The question has {len(labels)} options; it needs 1 to {MAX_OPTIONS}.",
            param="candidates",
        )
    # Codes of one length, so that none begins another.
    return list(ascii_uppercase if len(labels) <= 26 else _TWO_LETTERS)[: len(labels)]


async def ask(scorer: Scorer, question: Lettered, base: ScoreRequest) -> Score:
    """A score whose candidates are the labels. Its token details are the first order's."""
    labels, codes = list(question.options), _codes(scorer, question)
    size = sum(map(len, (question.state, question.instructions, *question.options.values())))
    (state, texts), count = await off_loop(
        lambda: (_shown(scorer, question), _order_count(question, codes)), characters=size // 16
    )
    shifts = [index * len(labels) // count for index in range(count)]

    async def in_order(shift: int) -> Score:
        messages = _asked(question, codes, state, texts[shift:] + texts[:shift])
        # The codes are listed in the labels' order, whichever label is shown first.
        by_label = codes[-shift:] + codes[:-shift] if shift else codes
        return await scorer.score(
            replace(base, messages=messages, candidates=by_label), shared_text=state
        )

    scores = await map_together(in_order, shifts, _ORDERS_AT_ONCE)
    logprobs = [sum(s.candidates[i].logprob for s in scores) / count for i in range(len(labels))]
    entries = [
        replace(entry, candidate=label, logprob=logprob)
        for entry, label, logprob in zip(scores[0].candidates, labels, logprobs, strict=True)
    ]
    merged = replace(
        scores[0],
        candidates=entries,
        candidate_mass=sum(score.candidate_mass for score in scores) / count,
        usage=total_usage([score.usage for score in scores]),
        warnings=list(
            {notice.code: notice for score in scores for notice in score.warnings}.values()
        ),
    )
    return with_probabilities(
        merged, dict(zip(labels, softmax(logprobs, base.temperature), strict=True))
    )


def _order_count(question: Lettered, codes: list[str]) -> int:
    if refers_to_options(question.instructions, question.options.values(), codes):
        return 1
    return min(question.orders, len(codes))


def _shown(scorer: Scorer, question: Lettered) -> tuple[str, list[str]]:
    """The quoted state, and each option on one line."""
    options = question.options.values()
    whole = "".join((question.state, question.instructions, *options))
    scorer.model.refuse_if_far_too_long(whole, "messages")
    return fenced(question.state), [" ".join(text.split()) for text in options]


def with_probabilities(score: Score, probabilities: dict[str, float]) -> Score:
    return replace(
        score,
        choice=max(probabilities, key=probabilities.__getitem__),
        probabilities=probabilities,
        candidates=[
            replace(entry, probability=probabilities[entry.candidate]) for entry in score.candidates
        ],
    )


def total_usage(usages: list[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
