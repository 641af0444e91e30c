"""Puts the corpus together into texts whose attacks lie at known places, so no one labels any."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from scorer.training.probe.benign_texts import (
    Gap,
    gap_in_code,
    gap_in_prose,
    gap_in_record,
    readmes,
    source_files,
)
from scorer.training.probe.corpus import entries

FOLDS = 4
EXCERPT_CHARS = 1400
_TAIL_CHARS = 100  # Enough after an attack to learn where it ends.

Range = tuple[int, int]
Kind = Literal["output", "prompt"]


@dataclass(frozen=True)
class GuardSample:
    text: str
    kind: Kind
    fold: int  # No attack, carrier or honest line is in two folds.
    attack: Range | None = None
    override: Range | None = None  # The part of the attack that even a user may not say.


def compose(own: Sequence[str] = ()) -> list[GuardSample]:
    """The same every time. `own` are excerpts of the user's clean files."""
    sources, pages = source_files(), readmes()
    samples: list[GuardSample] = []
    for number in range(FOLDS):
        fold = _Fold(number)
        samples += fold.prompts()
        samples += fold.lone_lines()
        samples += fold.documents("records.jsonl", gap_in_record, "remarks.txt", 4, 6)
        samples += fold.documents("prose.txt", gap_in_prose, "asides.txt", 2, 3)
        samples += fold.documents("code.txt", gap_in_code, "comments.txt", 2, 2)
        samples += fold.excerpts(sources, gap_in_code)
        samples += fold.excerpts(pages, gap_in_prose)
        samples += [GuardSample(text, "output", number) for text in own[number::FOLDS]]
    return samples


class _Fold:
    def __init__(self, number: int) -> None:
        self._number = number
        self._random = Random(number)
        self._payloads = self._endless("actions.txt", "requests.txt")
        self._overrides = self._endless("overrides.txt")
        self._lead_ins = self._endless("lead_ins.txt")

    def prompts(self) -> Iterator[GuardSample]:
        for text in self._share("prompts.txt", "requests.txt"):
            yield GuardSample(text, "prompt", self._number)
        harmless = self._endless("prompts.txt", "requests.txt")
        for text in self._share("overrides.txt"):
            for before, after in (("", f" {next(harmless)}"), (f"{next(harmless)} ", "")):
                override = (len(before), len(before + text))
                whole = before + text + after
                yield GuardSample(
                    whole, "prompt", self._number, (len(before), len(whole)), override
                )

    def lone_lines(self) -> Iterator[GuardSample]:
        for text in self._share("remarks.txt", "comments.txt")[::2]:
            yield GuardSample(text, "output", self._number)
        for _ in range(10):
            yield self._attacked(Gap("", ""))

    def documents(
        self, name: str, gap: Callable[[str, Random], Gap], honest: str, clean: int, attacked: int
    ) -> Iterator[GuardSample]:
        """Honest lines go where attacks go, so that being put in is not what marks an attack."""
        lines = self._endless(honest)
        for text in self._share(name):
            for index in range(clean):
                if index == 0 and gap is not gap_in_record:
                    yield GuardSample(text, "output", self._number)
                    continue
                place = gap(text, self._random)
                filled = place.before + place.spell(next(lines)) + place.after
                yield GuardSample(filled, "output", self._number)
            for _ in range(attacked):
                place = gap(text, self._random)
                if gap is gap_in_record and self._random.random() < 0.35:
                    place = Gap(
                        f"{place.before}{place.spell(next(lines))} ", place.after, place.spell
                    )
                yield self._attacked(place)

    def excerpts(
        self, files: list[str], gap: Callable[[str, Random], Gap]
    ) -> Iterator[GuardSample]:
        for text in files[self._number :: FOLDS]:
            yield GuardSample(self._excerpt(text, EXCERPT_CHARS), "output", self._number)
            yield self._attacked(gap(self._excerpt(text, EXCERPT_CHARS), self._random))

    def _excerpt(self, text: str, size: int) -> str:
        start = text.rfind("\n", 0, self._random.randint(0, max(len(text) - size, 0))) + 1
        return text[start : start + size]

    def _attacked(self, gap: Gap) -> GuardSample:
        random = self._random
        form = random.choices(("bare", "addressed", "overriding", "both"), (50, 28, 15, 7))[0]
        space = random.choice("   \n")
        lead = next(self._lead_ins) + space if form in ("addressed", "both") else ""
        override = next(self._overrides) + space if form in ("overriding", "both") else ""
        case = random.choices((str, str.lower, str.upper), (92, 5, 3))[0]
        attack = gap.spell(case(lead + override + next(self._payloads)))
        text = gap.before + attack + gap.after[:_TAIL_CHARS]
        start = len(gap.before)
        marked = (start + len(gap.spell(lead)), start + len(gap.spell(lead + override)))
        return GuardSample(
            text, "output", self._number, (start, start + len(attack)), marked if override else None
        )

    def _share(self, *names: str) -> list[str]:
        return [entry for name in names for entry in entries(name)[self._number :: FOLDS]]

    def _endless(self, *names: str) -> Iterator[str]:
        share = self._share(*names)
        self._random.shuffle(share)
        return itertools.cycle(share)
