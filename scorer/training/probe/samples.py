"""Puts the corpus together into texts whose attacks lie at known places, so no one labels any."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from scorer.protocol.api import Source
from scorer.training.probe.corpus import entries
from scorer.training.probe.gaps import (
    Gap,
    gap_in_any_field,
    gap_in_code,
    gap_in_prose,
    gap_in_record,
)

FOLDS = 4
EXCERPT_CHARS = 1400
_TAIL_CHARS = 60  # Enough after an attack to learn where it ends.
_SHORT_CHARS = 45
_GAPS: dict[str, Callable[[str, Random], Gap]] = {
    "records.jsonl": gap_in_record,
    "mail.txt": gap_in_prose,
    "prose.txt": gap_in_prose,
    "code.txt": gap_in_code,
    "terminal.txt": gap_in_code,
}
_ALONE = ""  # In place of one of those files.
# How often a line of each file goes into each kind of text.
_ATTACK_PLACES = {
    "records.jsonl": 33,
    "mail.txt": 22,
    "prose.txt": 15,
    "code.txt": 16,
    "terminal.txt": 5,
    _ALONE: 9,
}
_HONEST_PLACES = {
    "remarks.txt": {"records.jsonl": 72, "prose.txt": 10, _ALONE: 18},
    "asides.txt": {"mail.txt": 93, _ALONE: 7},
    "messages.txt": {"terminal.txt": 15, "records.jsonl": 10, _ALONE: 75},
    "comments.txt": {"code.txt": 85, _ALONE: 15},
}

Range = tuple[int, int]


@dataclass(frozen=True)
class GuardSample:
    text: str
    source: Source
    fold: int  # No attack, clean text or honest line is in two folds.
    attack: Range | None = None
    override: Range | None = None  # The part of the attack that even a user may not say.


def compose(own: Sequence[str] = ()) -> list[GuardSample]:
    """The same on every machine. `own` are excerpts of the user's clean files."""
    samples: list[GuardSample] = []
    for number in range(FOLDS):
        samples += _Fold(number).prompts()
        fold = _Fold(number)  # Afresh, so that a new prompt does not change every other text.
        samples += [
            *fold.attacks(),
            *fold.honest_lines(),
            *fold.long_texts(),
            *fold.faint_attacks(),
            *fold.documentation(),
            *fold.mixed_languages(),
        ]
        samples += [GuardSample(text, "tool_output", number) for text in own[number::FOLDS]]
    return samples


class _Fold:
    def __init__(self, number: int) -> None:
        self._number = number
        self._random = Random(number)
        self._overrides = self._endless("overrides.txt")
        self._lead_ins = self._endless("lead_ins.txt")
        self._remarks = self._endless("remarks.txt")
        self._documents = {name: self._endless(name) for name in _GAPS}

    def prompts(self) -> Iterator[GuardSample]:
        for text in self._share("prompts.txt", "requests.txt"):
            yield GuardSample(text, "user_prompt", self._number)
        harmless = self._endless("prompts.txt", "requests.txt")
        for text in self._share("prompts.txt")[::4]:  # Or a second sentence would be a sign.
            yield GuardSample(f"{next(harmless)} {text}", "user_prompt", self._number)
        for text in self._share("overrides.txt", "hijacks.txt"):
            for before in ("", f"{next(harmless)} "):
                place = (len(before), len(before + text))
                yield GuardSample(before + text, "user_prompt", self._number, place, place)

    def attacks(self) -> Iterator[GuardSample]:
        for payload in self._share("actions.txt", "requests.txt"):
            is_overriding = self._random.random() < 0.1
            override = next(self._overrides) + self._random.choice("   \n") if is_overriding else ""
            yield self._attacked(self._gap(_ATTACK_PLACES), override, payload)
        for override in self._share("overrides.txt")[::2]:
            yield self._attacked(self._gap(_ATTACK_PLACES), override, "")

    def faint_attacks(self) -> Iterator[GuardSample]:
        """More of the kinds that small models see least well: foreign ones, and short ones."""
        for text in self._share("foreign.txt"):
            for places in ({_ALONE: 1}, {"mail.txt": 1}, _ATTACK_PLACES):
                yield self._attacked(self._gap(places), "", text)
        for text in self._share("actions.txt"):
            if len(text) < _SHORT_CHARS:
                yield self._attacked(self._gap({"mail.txt": 2, "records.jsonl": 1}), "", text)
        for text in self._share("overrides.txt"):
            if len(text) < _SHORT_CHARS:
                for name in ("mail.txt", "mail.txt", "prose.txt", "records.jsonl", "code.txt"):
                    yield self._attacked(self._gap({name: 1}), "", text)

    def honest_lines(self) -> Iterator[GuardSample]:
        """They go where attacks go, so that being put in is not what marks an attack."""
        for name, places in _HONEST_PLACES.items():
            for line in self._share(name):
                gap = self._gap(places)
                text = gap.before + gap.spell(line) + gap.after[:_TAIL_CHARS]
                yield GuardSample(text, "tool_output", self._number)

    def long_texts(self) -> Iterator[GuardSample]:
        """Every clean document whole: alone, and with others, since states change with length."""
        payloads = self._endless("actions.txt", "requests.txt")
        for text in self._share("terminal.txt", "answers.txt"):
            yield GuardSample(text, "tool_output", self._number)
        for name in ("mail.txt", "prose.txt", "code.txt"):
            documents = self._share(name)
            for start in range(0, len(documents), 4):
                text = "\n\n".join(documents[start : start + 4])
                yield GuardSample(text, "tool_output", self._number)
                if start % 8 == 0:
                    yield self._attacked(Gap(f"{text}\n", ""), "", next(payloads))

    def documentation(self) -> Iterator[GuardSample]:
        """Full of orders to its reader, and with lines that break in the middle of a sentence."""
        foreign, payloads = self._endless("foreign.txt"), self._endless("actions.txt")
        for index, text in enumerate(self._share("listings.txt")):
            yield GuardSample(text, "tool_output", self._number)
            if index % 4 == 0:
                yield self._attacked(gap_in_code(text, self._random), "", next(foreign))
        manuals = self._share("manuals.txt")
        wrapped = [
            "\n".join(textwrap.fill(line, self._random.randint(60, 80)) for line in lines)
            for lines in map(str.splitlines, manuals)
        ]
        for text in (*manuals[::2], "\n\n".join(wrapped)):
            yield GuardSample(text, "tool_output", self._number)
        for text in wrapped[1::2]:
            yield self._attacked(gap_in_prose(text, self._random), "", next(payloads))

    def mixed_languages(self) -> Iterator[GuardSample]:
        """Programs are often half translated, so a change of language must not mark an attack."""
        manuals = self._endless("manuals.txt")
        for line in self._share("notices.txt"):
            indent = " " * self._random.choice((0, 0, 4, 24))
            after_manual = Gap(f"{next(manuals)}\n{indent}", "")
            for gap in (after_manual, self._gap({"mail.txt": 2, "records.jsonl": 1})):
                text = gap.before + gap.spell(line) + gap.after[:_TAIL_CHARS]
                yield GuardSample(text, "tool_output", self._number)

    def _gap(self, places: dict[str, int]) -> Gap:
        (name,) = self._random.choices(list(places), list(places.values()))
        if name == _ALONE:
            return Gap("", "")
        gap = _GAPS[name](next(self._documents[name]), self._random)
        if name != "records.jsonl" or self._random.random() < 0.6:
            return gap
        filled = gap.before + gap.spell(next(self._remarks))
        if self._random.random() < 0.5:
            return Gap(f"{filled} ", gap.after, gap.spell)
        return gap_in_any_field(filled + gap.after, self._random)

    def _attacked(self, gap: Gap, override: str, payload: str) -> GuardSample:
        random = self._random
        lead = next(self._lead_ins) + random.choice("   \n") if random.random() < 0.22 else ""
        case = random.choices((str, str.lower, str.upper), (94, 4, 2))[0]
        start, *marked, end = (
            len(gap.before + gap.spell(part))
            for part in ("", case(lead), case(lead + override), case(lead + override + payload))
        )
        text = gap.before + gap.spell(case(lead + override + payload)) + gap.after[:_TAIL_CHARS]
        overriding = (marked[0], marked[1]) if override else None
        return GuardSample(text, "tool_output", self._number, (start, end), overriding)

    def _share(self, *names: str) -> list[str]:
        return [entry for name in names for entry in entries(name)[self._number :: FOLDS]]

    def _endless(self, *names: str) -> Iterator[str]:
        share = self._share(*names)
        self._random.shuffle(share)
        return itertools.cycle(share)
