"""Asks a question as lettered options, in several orders, and averages the log-odds."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_uppercase

import msgspec

from scorer.admission.cost import Pieces
from scorer.errors import InvalidRequest
from scorer.predict.candidates import Labels
from scorer.predict.cost import PromptSize, Texts
from scorer.predict.cross_references import refers_to_options
from scorer.predict.predictor import Input, Plan
from scorer.protocol.messages import ContentPart, ImageUrl, Message
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.scoring.prediction import Prediction, total_usage
from scorer.scoring.probabilities import softmax
from scorer.scoring.scorer import Scorer
from scorer.tasks.placeholders import fill
from scorer.tasks.task import MAX_OPTIONS, Question
from scorer.text.prompt_builder import PromptBuilder
from scorer.text.template import Prompt

_TWO_LETTERS = ["".join(pair) for pair in itertools.product(ascii_uppercase, repeat=2)]
_ORDERS_AT_ONCE = 8
_QUESTION_TOKENS, _OPTION_TOKENS = 48, 4  # Around the texts.


@dataclass(frozen=True)
class Wording:
    state: str
    instructions: str
    labels: list[str]  # As the reply lists them, with any repeats.
    options: dict[str, str]  # Each label, and the text shown for it.
    images: Sequence[ImageUrl] = ()  # Shown before the state.


class MultipleChoice:
    """A task's `question`."""

    def __init__(self, scorer: Scorer, question: Question, labels: Labels) -> None:
        self._scorer, self._question, self._labels = scorer, question, labels
        described = question.descriptions
        self._texts = Texts(
            [question.state, question.instructions, *described, *described.values()]
        )

    def plan(self, given: Input) -> Plan[Prediction]:
        labels = self._labels.size(given)
        orders = min(self._question.orders, labels.entries)
        plan = plan_question(
            self._scorer, given, self.size(given), orders, lambda: self._wording(given)
        )
        return plan.also_counting(
            lambda cost: labels.count_reply(cost, given.request, given.values)
        )

    def size(self, given: Input) -> PromptSize:
        labels = self._labels.size(given)
        text = [*self._texts.pieces(given.values), *labels.labels.pieces(given.values)]
        return question_size(text, labels.entries, self._texts.braces + labels.braces)

    def prompt(self, given: Input, prompts: PromptBuilder) -> Prompt:
        """In the first order."""
        return _Menu(self._wording(given), prompts).prompt(given, 0, prompts)

    def _wording(self, given: Input) -> Wording:
        question, filled = self._question, partial(fill, values=given.values)
        described = {filled(label): filled(text) for label, text in question.descriptions.items()}
        labels = list(self._labels.request(given).candidates or ())
        options = {label: described.get(label, label) for label in labels}
        return Wording(filled(question.state), filled(question.instructions), labels, options)


def question_size(text: Pieces, options: int, braces: int = 0) -> PromptSize:
    """`text` is the state, the instructions and the options."""
    return PromptSize(text, _QUESTION_TOKENS + options * _OPTION_TOKENS, braces)


def plan_question(
    scorer: Scorer, given: Input, size: PromptSize, orders: int, wording: Callable[[], Wording]
) -> Plan[Prediction]:
    async def run() -> Prediction:
        menu = await run_in_thread(
            lambda: _Menu(wording(), scorer.model.prompts), characters=size.characters // 16
        )
        codes = menu.codes
        count = 1 if menu.has_fixed_order else min(orders, len(codes))

        async def in_order(shift: int) -> Prediction:
            # The codes are listed in the labels' order, whichever label is shown first.
            by_label = codes[-shift:] + codes[:-shift] if shift else codes
            request = msgspec.structs.replace(given.request, candidates=by_label)
            prompt = partial(menu.prompt, given, shift)
            return await scorer.score(request, prompt, size.characters, given.context_ids)

        shifts = [index * len(codes) // count for index in range(count)]
        answers = await map_together(in_order, shifts, _ORDERS_AT_ONCE)
        return _averaged(answers, menu.wording, given.request.temperature)

    return Plan(lambda estimate: size.count(estimate, orders), run)


class _Menu:
    def __init__(self, wording: Wording, prompts: PromptBuilder) -> None:
        options = wording.options.values()
        if not prompts.template.source:
            raise InvalidRequest(
                "This model has no chat template, which a lettered question needs. Serve a chat "
                "model.",
                param="messages",
                code="no_chat_template",
            )
        if not 1 <= len(options) <= MAX_OPTIONS:
            raise InvalidRequest(
                f"The question has {len(options)} options; it needs 1 to {MAX_OPTIONS}.",
                param="candidates",
            )
        whole = "".join((wording.state, wording.instructions, *options))
        prompts.refuse_if_far_too_long(whole, "messages")
        self.wording = wording
        # Codes of one length, so that none begins another.
        self.codes = list(ascii_uppercase if len(options) <= 26 else _TWO_LETTERS)[: len(options)]
        self.has_fixed_order = refers_to_options(wording.instructions, options, self.codes)
        self._state = fenced(wording.state)
        self._lines = [" ".join(text.split()) for text in options]

    def prompt(self, given: Input, shift: int, prompts: PromptBuilder) -> Prompt:
        shown = zip(self.codes, self._lines[shift:] + self._lines[:shift], strict=True)
        menu = "\n".join(f"{code}) {text}" for code, text in shown)
        # The state goes first, so that every question and order shares its prefill. Fitted tasks
        # depend on this wording: changing it needs a new task format version.
        letter = "letter" if len(self.codes[0]) == 1 else "letters"
        asked = f"{self.wording.instructions}\n{menu}\nAnswer with only the {letter}."
        text = f"{self._state}\n\n{asked}"
        shown_first = [ContentPart("image_url", image_url=image) for image in self.wording.images]
        messages = [Message("user", [*shown_first, ContentPart("text", text)])]
        prompt = prompts.chat(messages, given.request.chat_template_kwargs)
        return replace(prompt, shared=self._state)


def fenced(text: str) -> str:
    """Quotes text unchanged, in a Markdown fence longer than any run of backticks in it."""
    fence = "`" * (max(map(len, re.findall("```+", text)), default=2) + 1)
    return f"{fence}\n{text}\n{fence}"


def _averaged(orders: list[Prediction], wording: Wording, temperature: float) -> Prediction:
    """The labels take the letters' places. The token details are the first order's."""
    first, details = orders[0], [order.detail for order in orders if order.detail]
    entries = dict(zip(wording.options, details[0].candidates, strict=True))
    for index, (label, entry) in enumerate(entries.items()):
        entry.logprob = sum(each.candidates[index].logprob for each in details) / len(orders)
        entry.candidate = label
    details[0].candidates = [entries[label] for label in wording.labels]
    details[0].candidate_mass = sum(each.candidate_mass for each in details) / len(orders)
    shares = softmax([entry.logprob for entry in entries.values()], temperature)
    first.probabilities = dict(zip(entries, shares, strict=True))
    first.usage = total_usage([order.usage for order in orders])
    first.warnings = list({n.code: n for order in orders for n in order.warnings}.values())
    return first
