"""The ways in which a gold value may name a candidate, and which of them a column holds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, Literal, NamedTuple

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.protocol.api import LabelsAre
from scorer.scoring.probabilities import number_in
from scorer.tables.python_text import NoCommas, structure_in
from scorer.tables.records import loose, matches
from scorer.tasks.placeholders import as_text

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


class SeveralLabels(InvalidRequest):
    pass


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

    def is_minus_one(self) -> bool:
        return _whole(self.text) == -1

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


def gold_text(value: Any, column: str, candidates: Sequence[str] = ()) -> str | None:
    """None if the cell is empty. Labelling tools export a row's one label as a list of one."""
    if isinstance(value, str) and value.lstrip().startswith("[") and not matches(value, candidates):
        with suppress(ValueError):
            try:
                value = structure_in(value, numbers_as_text=True)
            except NoCommas:
                value = value.split()
    if isinstance(value, list):
        if len(value) > 1:
            raise SeveralLabels(f"`{column}` lists several labels, and a row needs just one.")
        value = value[0] if value else None
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        return None
    return as_text(value, column)


def _whole(text: str) -> int | None:
    return int(found[1]) if (found := _WHOLE.fullmatch(text)) else None


def _truth(text: str) -> bool | None:
    return _TRUTHS.get(loose(text))


def label_key(text: str) -> int | str:
    """The same for gold values that are one label, typed in several ways."""
    return loose(text).removesuffix(".") if (number := _whole(text)) is None else number


def _position(text: str, names: Sequence[str]) -> int:
    found = set(matches(text, names))
    for meaning in (label_key, _truth):  # 2.0 names "2", and true and `yes.` name "Yes".
        if not found and (meant := meaning(text)) is not None:
            found = {name for name in names if meaning(name) == meant}
    return names.index(found.pop()) if len(found) == 1 else -1


class _Survey:
    def __init__(self, golds: Iterable[Gold], readings: Sequence[Reading]) -> None:
        self.fits: Counter[Reading] = Counter()
        self.clashes: dict[frozenset[Reading], Gold] = {}  # Both fit this row, and they differ.
        self.first: Gold | None = None
        self.out_of_range: Gold | None = None
        self.minus_one: Gold | None = None
        self.most_candidates, self.largest_index = 0, -1
        for gold in golds:
            found = {r: name for r in readings if (name := gold.read_as(r)) is not None}
            self.fits.update(found.keys())
            for one, other in combinations(found, 2):
                if found[one] != found[other]:
                    self.clashes.setdefault(frozenset((one, other)), gold)
            if "indices" in found:
                self.largest_index = max(self.largest_index, _whole(gold.text) or 0)
            elif gold.is_minus_one():
                self.minus_one = self.minus_one or gold
            elif gold.may_be_index():
                self.out_of_range = self.out_of_range or gold
            self.first = self.first or gold
            self.most_candidates = max(self.most_candidates, len(gold.candidates))


def settle(golds: Iterable[Gold], column: str, stated: LabelsAre | None, *, fixed: bool) -> Reading:
    """One reading for the whole column. `fixed` says that the task itself lists the labels."""
    readings: list[Reading] = [stated] if stated else list(READINGS)
    survey = _Survey(golds, readings)
    best = max(readings, key=survey.fits.__getitem__)
    if not survey.fits[best]:
        if survey.minus_one and not survey.out_of_range:
            raise ScorerError(f"`{column}` holds -1, which stands for no label, and no labels.")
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
    if best in ("indices", "indices_from_1"):
        _check_indices(survey, column)
    return best


def _check_indices(survey: _Survey, column: str) -> None:
    """Refuses numbers that fit as indices from 0, but may well mean something else."""
    if gold := survey.out_of_range:
        raise ScorerError(
            f"Row {gold.row} has the gold index {gold.text.strip()}, and its candidates are "
            f"numbered 0 to {len(gold.candidates) - 1}. Does `{column}` count from 1? Then pass "
            "--labels-are indices_from_1. With --labels-are indices, such a row is an error."
        )
    # In -1 and 1, or in -1, 0 and 1 for three candidates, -1 is a class.
    spans_all = survey.fits["indices"] > survey.fits["indices_from_1"] and (
        survey.largest_index == survey.most_candidates - 1
    )
    if (gold := survey.minus_one) and not spans_all:
        raise ScorerError(
            f"Row {gold.row} has -1 in `{column}`. If that stands for no label, pass --labels-are "
            "indices. If it is a class, give the task labels such as `-1` and `1`, each with its "
            "words, or put the candidates' names in the column."
        )
    if (gold := survey.first) and list(map(_truth, gold.candidates)) == [True, False]:
        raise ScorerError(
            f"As an index, 1 in `{column}` means {quoted(gold.candidates[1])}. If it means true, "
            "list the candidates the other way round. Otherwise pass --labels-are indices."
        )


def _rivals(best: Reading, other: Reading, survey: _Survey, fixed: bool) -> bool:
    """Whether `other` is too likely to be passed over."""
    if other == "indices_from_1":
        # One 0 rules it out. With two candidates, a column of ones is a flag that is always set.
        return survey.fits[other] == survey.fits[best] and survey.most_candidates > 2
    if other == "label_list" or (best, other) == ("columns", "letters"):
        return False
    return (fixed and other == "names") or survey.fits[other] >= _NEARLY * survey.fits[best]
