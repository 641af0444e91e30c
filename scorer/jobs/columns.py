"""The columns that a job adds to a table, between `row` and `error`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from scorer.jobs.backend import Outcome
from scorer.protocol.api import BareScore, Notice, OutputScore, OutputsScore, Score, Usage, score_in
from scorer.scoring.probabilities import expected_value, scale_of
from scorer.tables.grid import unique_names
from scorer.tables.records import matches
from scorer.tables.table import Row
from scorer.tasks.output import Output

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_ABSTENTION = ["abstained", "abstain_reason"]


class ScoreColumns:
    def __init__(self, labels: Sequence[str] | None, extras: Sequence[str]) -> None:
        """`extras` are further fields of a score, or "reply" for all of it as JSON."""
        self._labels, self._extras = labels, extras
        spread = [f"p({label})" for label in labels] if labels else ["probabilities"]
        self.names = ["choice", "probability", *spread, "logprob", "candidate_mass", "warnings"]
        self.names += extras

    def cells(self, score: Score) -> list[Any]:
        shares = score.probabilities
        derived = {"expected_value": expected_value(shares), "reply": score}
        return [
            score.choice,
            shares[score.choice],
            *([shares.get(label) for label in self._labels] if self._labels else [shares]),
            choices_logprob(score),
            score.candidate_mass,
            _codes(score),
            *(derived[name] if name in derived else getattr(score, name) for name in self._extras),
        ]

    def score(self, cells: Mapping[str, str]) -> Score:
        """From a CSV. Without a reply column, it holds only what an evaluation needs."""
        if "reply" in cells:
            return score_in(msgspec.json.decode(cells["reply"]))
        if self._labels:
            shares = {label: float(p) for label in self._labels if (p := cells[f"p({label})"])}
        else:
            shares = msgspec.json.decode(cells["probabilities"], type=dict[str, float])
        if len(shares) < len(self._labels or ()) and "omitted_mass" not in self._extras:
            raise ValueError("A probability is missing.")
        return BareScore(
            choice=_label_in(cells["choice"], shares),
            probabilities=shares,
            candidates=[],
            abstained=_truth(cells.get("abstained")),
            **_bare(cells),
        )


class OutputColumns:
    """Every output's answer comes first, since that is what people read."""

    def __init__(self, outputs: Mapping[str, Output], taken: Sequence[str]) -> None:
        self._outputs, taken = outputs, [*taken, "row", "warnings", "error"]
        self._fields = [
            (name, field)
            for name, output in outputs.items()
            for field in _ABSTENTION * bool(output.abstain)
            + ["expected_value"] * bool(not output.tags and scale_of(output.labels()))
        ]
        names = [f"predicted {name}" if matches(name, taken) else name for name in outputs]
        names += [f"{field}({name})" for name, field in self._fields]
        names += [f"p({name}: {label})" for name, o in outputs.items() for label in o.labels()]
        self.names = unique_names([*names, "warnings"])

    def cells(self, score: Score) -> list[Any]:
        found = [score.outputs[name] for name in self._outputs]
        return [
            *(each.choice if each.choices is None else _listed(each.choices) for each in found),
            *(getattr(score.outputs[name], field) for name, field in self._fields),
            *(share for each in found for share in each.probabilities.values()),
            _codes(score),
        ]

    def score(self, cells: Mapping[str, str]) -> Score:
        values = (cells[name] for name in self.names)
        answers = dict(zip(self._outputs, values, strict=False))
        fields = dict(zip(self._fields, values, strict=False))
        found = {}
        for name, output in self._outputs.items():
            shares = dict(zip(output.labels(), map(float, values), strict=False))
            found[name] = OutputScore(
                choice=None if output.tags else _label_in(answers[name], shares),
                choices=_tags_in(answers[name], shares) if output.tags else None,
                probabilities=shares,
                abstained=_truth(fields.get((name, "abstained"))),
            )
        return OutputsScore(outputs=found, **_bare(cells))


class Layout:
    """A whole row: the input's columns, which keep their names, and then the added ones."""

    def __init__(self, given: Sequence[str], added: ScoreColumns | OutputColumns) -> None:
        self.given, self.added = given, added
        self.added_names = ["row", *added.names, "error"]
        self.header = unique_names([*given, *self.added_names])

    def opening(self, row: Row) -> list[Any]:
        return [*(row.cells.get(column) for column in self.given), row.number]

    def cells(self, row: Row, outcome: Outcome) -> list[Any]:
        if isinstance(outcome, Score):
            return [*self.opening(row), *self.added.cells(outcome), None]
        return [*self.opening(row), *[None] * len(self.added.names), outcome.message]


def csv_cell(value: Any) -> str:
    """A spreadsheet must not take text for a formula."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def choices_logprob(score: Score) -> float | None:
    return next((e.logprob for e in score.candidates if e.candidate == score.choice), None)


def warnings_in(cells: Mapping[str, str]) -> list[Notice]:
    return [Notice(code, "") for code in cells["warnings"].split()]


def _codes(score: Score) -> str:
    return " ".join(warning.code for warning in score.warnings)


def _bare(cells: Mapping[str, str]) -> dict[str, Any]:
    usage = Usage(0, 0, 0, 0)
    return {
        "id": "",
        "object": "score",
        "model": "",
        "usage": usage,
        "warnings": warnings_in(cells),
    }


def _truth(cell: str | None) -> bool | None:
    return cell.lower() == "true" if cell else None


def _label_in(cell: str, labels: Iterable[str]) -> str:
    for label in labels:
        if cell in (label, csv_cell(label)):
            return label
    raise ValueError("The cell names no label.")


def _listed(tags: list[str]) -> str:
    is_plain = not any(re.search(r"^\[|;", tag) for tag in tags)
    return "; ".join(tags) if is_plain else json.dumps(tags, ensure_ascii=False)


def _tags_in(cell: str, tags: Iterable[str]) -> list[str]:
    parts = msgspec.json.decode(cell, type=list[str]) if cell[:1] == "[" else cell.split("; ")
    return [_label_in(part, tags) for part in parts if part]
