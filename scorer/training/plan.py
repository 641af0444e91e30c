"""What a labelled file allows `scorer calibrate` to try. It needs no model."""

import math
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from scorer.datasets.labelled import Labelled, UnknownLabel
from scorer.datasets.tagged import Tagged
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.items import open_rows
from scorer.jobs.tally import Tally
from scorer.tables.input_file import InputFile
from scorer.tables.table import Row
from scorer.tasks.task import Task

_FEWEST_ROWS = 20
AMPLE_ROWS = 200
_MOST_UNLABELLED = 10_000
CONFIDENCE = 0.9  # That the accuracy among answered rows is no less than its bound.
# How many rows of a label each method needs. A few rare labels do not rule a method out: it is
# tried if the labels that have enough rows make up half the file.
_ROWS_A_LABEL = {"bias": 5, "wide": 20, "hidden": 2}
_NAMES = {"bias": "a bias", "wide": "the wide readout", "hidden": "hidden states"}


@dataclass
class Plan:
    rows: list[Row] = field(default_factory=list)
    # This and the next two are by row number. A row's gold value is a label, or a list of tags.
    gold: dict[int, Any] = field(default_factory=dict)
    inputs: dict[int, int] = field(default_factory=dict)  # The same for copies of an input.
    errors: dict[int, str] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)
    is_by_request: bool = False  # The user chose the methods.
    target_accuracy: float | None = None
    notes: list[str] = field(default_factory=list)
    _numbers: dict[object, int] = field(default_factory=dict)  # Of inputs, by their keys.

    def add(self, row: Row, gold: str | list[str], input_key: object) -> None:
        self.rows.append(replace(row, cells={}))
        self.gold[row.number] = gold
        self.inputs[row.number] = self._numbers.setdefault(input_key, len(self._numbers))

    def tally(self) -> Tally:
        tally = Tally()
        for number in sorted({*self.gold, *self.errors}):
            tally.add(number, self.errors.get(number))
        return tally

    def usable(self) -> list[Row]:
        """The rows that have not failed. Raises if they are too few."""
        rows = [row for row in self.rows if row.number not in self.errors]
        if len(rows) < _FEWEST_ROWS:
            cause = self.tally().first_error or ""
            raise ScorerError(
                f"Too few rows: {len(rows)} are usable. A fit needs {_FEWEST_ROWS}, and "
                f"{AMPLE_ROWS} or more give a dependable one. {cause}".strip()
            )
        if (distinct := len({self.inputs[row.number] for row in rows})) < 2:
            raise ScorerError(f"The rows have {distinct} input between them. A fit needs more.")
        return rows


def make_plan(
    part: Labelled | Tagged,
    asked: Collection[str],
    target_accuracy: float | None,
    is_output: bool = False,
) -> Plan:
    """Refuses a file that cannot be fitted. `asked` limits the methods."""
    if isinstance(part, Tagged):
        return plan_tags(_read_rows(part), part.labels, asked)
    if not part.reading:
        raise ScorerError("A task with one candidate has no probabilities to fit.")
    if part.task.top_candidates:
        raise ScorerError("A fit needs every label's score. Take `top_candidates` out of the task.")
    return plan_labels(_read_rows(part), part.task, asked, target_accuracy, is_output)


def plan_tags(plan: Plan, tags: list[str], asked: Collection[str]) -> Plan:
    plan.usable()
    counts = Counter(tag for gold in plan.gold.values() for tag in gold)
    if not counts:
        raise ScorerError("No row has a tag. A fit needs rows with tags, and rows without.")
    plan.methods = ["hidden" if not asked or "hidden" in asked else "bias"]
    plan.is_by_request = set(asked) == {"hidden"}
    return _with_notes(plan, tags, counts)


def plan_labels(
    plan: Plan,
    task: Task,
    asked: Collection[str],
    target_accuracy: float | None,
    is_output: bool = False,
) -> Plan:
    plan.usable()
    counts = Counter(plan.gold.values())
    labels = task.fixed_labels()
    if labels and len(counts) < 2:
        raise ScorerError(
            f"Every row is labelled {quoted(next(iter(counts)))}. A fit needs rows of other "
            "labels too."
        )
    wanted = [name for name in ("temperature", *_ROWS_A_LABEL) if not asked or name in asked]
    if not labels:
        wanted = [name for name in wanted if name == "temperature"]
        plan.notes.append("The labels differ from row to row, so only a temperature can be fitted.")
    elif not task.has_one_prompt() and "hidden" in wanted:
        wanted.remove("hidden")
        plan.notes.append("Hidden states are not tried for a task with a `window`.")
    elif is_output and "wide" in wanted:
        wanted.remove("wide")  # Its tokens would be read after the prompt, and not the question.
    short = [
        name
        for name in wanted
        if 2 * sum(n for n in counts.values() if n >= _ROWS_A_LABEL.get(name, 0)) < counts.total()
    ]
    if short:
        needs = ", and ".join(f"{_ROWS_A_LABEL[name]} for {_NAMES[name]}" for name in short)
        plan.notes.append(f"Too few rows for every method: the usual label needs {needs}.")
    plan.methods, plan.is_by_request = [name for name in wanted if name not in short], bool(asked)
    if not plan.methods:
        raise ScorerError(f"No method that --method names can be used. {' '.join(plan.notes)}")
    _with_notes(plan, labels or [], counts)
    if target_accuracy is not None:
        if math.isnan(target_accuracy):
            raise ScorerError("--target-accuracy needs a number between 0 and 1, such as 0.95.")
        plan.target_accuracy = target_accuracy
        if (needed := rows_to_show(target_accuracy)) > len(plan.rows):
            plan.notes.append(f"It takes at least {needed:,} rows to show --target-accuracy.")
    return plan


def unlabelled_rows(file: InputFile, task: Task) -> list[Row]:
    """Those that can be read, without repeats. Of a larger file, a sample."""
    rows: dict[object, Row] = {}
    with open_rows(replace(file, limit=_MOST_UNLABELLED), task) as table:
        for row in table.rows():
            with suppress(ScorerError):
                if not row.problem:
                    rows.setdefault(task.input_key(row.values), replace(row, cells={}))
    return list(rows.values())


def _with_notes(plan: Plan, labels: list[str], counts: Counter[str]) -> Plan:
    if rare := [label for label in labels if counts[label] < _ROWS_A_LABEL["bias"]]:
        listed = ", ".join(f"{quoted(label)} has {counts[label]}" for label in rare[:5])
        others = f", and {len(rare) - 5:,} more have few" if len(rare) > 5 else ""
        plan.notes.append(f"A fit will seldom choose a label with few rows: {listed}{others}.")
    if len(plan.rows) < AMPLE_ROWS:
        plan.notes.append(f"With under {AMPLE_ROWS} rows, the figures are rough.")
    return plan


def rows_to_show(accuracy: float) -> int:
    """How many answers without a mistake show this accuracy, with `CONFIDENCE`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(accuracy))


def _read_rows(part: Labelled | Tagged) -> Plan:
    plan, shown, unlabelled = Plan(), 0, 0
    unknown: dict[str, list[int]] = {}  # The rows of each label that the task lacks.
    labelled = part if isinstance(part, Labelled) else None
    for row in part.table.rows():
        if labelled and labelled.is_example(row):
            shown += 1
            continue
        if labelled and labelled.is_unlabelled(row):
            unlabelled += 1
            continue
        try:
            if row.problem:
                raise InvalidRequest(row.problem)
            gold = (labelled and labelled.truth(row).label) or part.gold(row)
            own = labelled.candidates(row) if labelled and not labelled.labels else ()
            plan.add(row, gold, (part.task.input_key(row.values), *own))
        except ScorerError as error:
            plan.errors[row.number] = error.message
            if isinstance(error, UnknownLabel) and part.task.fixed_labels():
                for text in error.texts:
                    unknown.setdefault(text, []).append(row.number)
    if unknown:
        raise _lacking_labels(unknown)
    if unlabelled:
        plan.notes.append(
            f"Rows left out, as their gold value is -1, for no label: {unlabelled:,}."
        )
    if shown:
        plan.notes.append(f"Rows left out, as they are among the task's examples: {shown:,}.")
    return plan


def _lacking_labels(unknown: dict[str, list[int]]) -> ScorerError:
    """A fit without these rows would look good, and get every row like them wrong."""
    listed = ", ".join(
        f"{quoted(label)} (row {rows[0]}{f' and {len(rows) - 1:,} more' * (len(rows) > 1)})"
        for label, rows in list(unknown.items())[:5]
    )
    return ScorerError(
        f"The file has labels that the task lacks: {listed}{', ...' * (len(unknown) > 5)}. Nothing "
        "is written. To add them and keep the rest of the task, pass --add-labels. If they are "
        "mistakes, correct those rows."
    )
