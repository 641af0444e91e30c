"""The ways in which a gold value may name a candidate, and which of them a column holds."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from scorer.errors import ScorerError, quoted
from scorer.scoring.ratings import number_in
from scorer.tables.records import loose, matches
from scorer.tasks.gold_forms import LabelsAre

log = logging.getLogger(__name__)

Reading = LabelsAre | Literal["label_list"]
# Of those that fit equally many rows, and agree, the first is reported.
READINGS: dict[Reading, str] = {
    "label_list": "entries of the `label` list beside the candidates",
    "names": "the candidates' names",
    "columns": "the names of the candidates' columns",
    "indices": "indices from 0",
    "letters": "letters from A",
    "indices_from_1": "indices from 1",
}
_NEARLY = 0.9  # A few bad rows do not rule a reading out.
_WHOLE = re.compile(r"\s*([+-]?\d{1,18})(?:[.,]0{1,2})?\s*")
_DECIMAL_COMMA = re.compile(r",(?=\d{1,2}\s*$)")
_EXPONENT = re.compile(r"(?<=\d)[eE][+-]?[0-9]+\s*$")
_LETTER = re.compile(r"\s*\(?([A-Za-z])[.)]?\s*")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


class Gold(NamedTuple):
    row: int
    text: str
    candidates: list[str]
    columns: Sequence[str]  # Those that the candidates come from.
    label_list: Sequence[str]

    def read_as(self, reading: Reading) -> str | None:
        index = self._index(reading)
        return self.candidates[index] if index in range(len(self.candidates)) else None

    def number(self) -> float | None:
        text = _DECIMAL_COMMA.sub(".", self.text)
        return float(text) if number_in(_EXPONENT.sub("", text, 1)) is not None else None

    def may_be_index(self) -> bool:
        return _whole(self.text) is not None

    def listed(self) -> str:
        return ", ".join(map(quoted, self.candidates[:10]))

    def _index(self, reading: Reading) -> int:
        """Negative if there is none."""
        match reading:
            case "names":
                return _position(self.text, self.candidates)
            case "columns":
                return _position(self.text, self.columns)
            case "label_list":
                return _position(self.text, self.label_list)
            case "letters":
                found = _LETTER.fullmatch(self.text)
                return ord(found[1].upper()) - ord("A") if found else -1
        number = _whole(self.text)
        return -1 if number is None else number - (reading == "indices_from_1")


def _whole(text: str) -> int | None:
    return int(found[1]) if (found := _WHOLE.fullmatch(text)) else None


def _truth(text: str) -> bool | None:
    return _TRUTHS.get(loose(text))


def label_key(text: str) -> int | str:
    """The same for gold values that are one label, typed in several ways."""
    return loose(text) if (number := _whole(text)) is None else number


def _position(text: str, names: Sequence[str]) -> int:
    found = set(matches(text, names))
    for meaning in (_whole, _truth):  # 2.0 names "2", and true names "Yes".
        if not found and (meant := meaning(text)) is not None:
            found = {name for name in names if meaning(name) == meant}
    return names.index(found.pop()) if len(found) == 1 else -1


class _Survey:
    def __init__(self, golds: Iterable[Gold], readings: Sequence[Reading]) -> None:
        self.fits: Counter[Reading] = Counter()
        self.clashes: dict[frozenset[Reading], Gold] = {}  # Both fit this row, and they differ.
        self.first: Gold | None = None
        self.out_of_range: Gold | None = None
        self.most_candidates = 0
        for gold in golds:
            found = {r: name for r in readings if (name := gold.read_as(r)) is not None}
            self.fits.update(found.keys())
            for one, other in combinations(found, 2):
                if found[one] != found[other]:
                    self.clashes.setdefault(frozenset((one, other)), gold)
            if "indices" not in found and _whole(gold.text) is not None:
                self.out_of_range = self.out_of_range or gold
            self.first = self.first or gold
            self.most_candidates = max(self.most_candidates, len(gold.candidates))


def settle(golds: Iterable[Gold], column: str, stated: LabelsAre | None, *, fixed: bool) -> Reading:
    """One reading for the whole column. `fixed` says that the task itself lists the labels."""
    readings: list[Reading] = [stated] if stated else list(READINGS)
    survey = _Survey(golds, readings)
    best = max(readings, key=survey.fits.__getitem__)
    if not survey.fits[best]:
        gold, way = survey.first, f", read as {stated}" if stated else ""
        row = (
            gold
            and f" Row {gold.row} has {quoted(gold.text)}, and its candidates are {gold.listed()}."
        )
        raise ScorerError(f"No value in `{column}` names a candidate{way}.{row or ''}")
    # Whoever wrote these names, in the task or beside the candidates, meant them.
    if stated or best == "label_list" or (best == "names" and fixed):
        return best
    for other in readings:
        if (gold := survey.clashes.get(frozenset((best, other)))) and _rivals(
            best, other, survey, fixed
        ):
            raise ScorerError(
                f"`{column}` can be read in two ways. In row {gold.row}, {quoted(gold.text)} means "
                f"{quoted(gold.read_as(best) or '')} if it holds {READINGS[best]}, and "
                f"{quoted(gold.read_as(other) or '')} if it holds {READINGS[other]}. Pass "
                f"--labels-are {best} or --labels-are {other}, or set `labels_are` in the task."
            )
    if best in ("indices", "indices_from_1") and (gold := survey.out_of_range):
        raise ScorerError(
            f"Row {gold.row} has the gold index {gold.text.strip()}, and its candidates are "
            f"numbered 0 to {len(gold.candidates) - 1}. Does `{column}` count from 1? Then pass "
            "--labels-are indices_from_1. With --labels-are indices, such a row is an error."
        )
    if (
        best == "indices"
        and survey.first
        and list(map(_truth, survey.first.candidates)) == [True, False]
    ):
        log.warning(
            "Warning: `%s` is read as indices, so 1 means %s. If 1 means true, list the candidates "
            "the other way round.",
            column,
            quoted(survey.first.candidates[1]),
        )
    return best


def _rivals(best: Reading, other: Reading, survey: _Survey, fixed: bool) -> bool:
    """Whether `other` is too likely to be passed over."""
    if other == "indices_from_1":
        # One 0 rules it out. With two candidates, a column of ones is a flag that is always set.
        return survey.fits[other] == survey.fits[best] and survey.most_candidates > 2
    if other == "label_list" or (best, other) == ("columns", "letters"):
        return False
    return (fixed and other == "names") or survey.fits[other] >= _NEARLY * survey.fits[best]
