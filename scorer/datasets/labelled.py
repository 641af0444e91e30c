"""A labelled file: how its gold column is to be read, settled before any model loads."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from scorer.datasets.gold import READINGS, Gold, Reading, gold_text, settle
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.backend import Outcome
from scorer.jobs.items import open_rows, task_input
from scorer.protocol.api import AMONG_EXAMPLES, LabelsAre, Score, has_warning
from scorer.scoring.probabilities import scale_of
from scorer.tables.input_file import InputFile
from scorer.tables.records import NO_LABEL, lacking_value, matches
from scorer.tables.table import Row, Table
from scorer.tasks.candidates import row_candidates
from scorer.tasks.rerank import ONLY_RANKS
from scorer.tasks.task import Task


class Truth(NamedTuple):
    label: str | None  # None for a rating between two labels.
    rating: float | None  # None unless the labels are numbers.


class UnknownLabel(InvalidRequest):
    """A row's gold value has `texts` that name none of its candidates or tags."""

    def __init__(self, message: str, texts: list[str]) -> None:
        super().__init__(message)
        self.texts = texts


class Labelled:
    """`labels` are the candidates, if every row has the same. `reading` says what the gold column
    holds; it is None when rows have one candidate, and so need no gold. `scale` has each label's
    number, if they all are one."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table, self.task = table, task
        self._columns, self._fixed = task.columns(), task.fixed_labels()
        self.labels: list[str] | None = self._fixed
        self.reading: Reading | None = None
        self.scale: dict[str, float] = {}
        self._class_indices: dict[str, str] = {}  # Filled if a class is to be read by its index.
        if self._survey_candidates() > 1:
            labels = [] if task.top_candidates else self.labels or []  # A mean needs them all.
            self.scale = dict(zip(labels, scale_of(labels) or (), strict=False))
            self.reading = self._settled_reading()

    def candidates(self, row: Row) -> list[str]:
        """In order, with any repeats. Raises for a row that has none."""
        if self._fixed and len(self._fixed) == len(self.task.candidates or ()):
            return self._fixed
        return list(row_candidates(self.task, task_input(self.task, self._columns, row)) or ())

    def is_example(self, row: Row, outcome: Outcome | None = None) -> bool:
        """Of a task that is served by name, only the reply can tell."""
        is_marked = isinstance(outcome, Score) and has_warning(outcome, AMONG_EXAMPLES)
        return is_marked or self.task.is_example(row.values)

    def is_unlabelled(self, row: Row) -> bool:
        """Whether its gold value is -1, as Hugging Face marks the rows that have no label."""
        value = row.values.get(self.task.label or "")
        if self.reading != "indices" or value is NO_LABEL:
            return bool(self.reading) and value is NO_LABEL
        try:
            return self._gold(row, []).is_minus_one()
        except ScorerError:
            return False

    def gold(self, row: Row) -> str:
        """The right candidate. Raises `ScorerError` if the row does not name one."""
        gold = self._gold(row, self.candidates(row))
        if (found := gold.read_as(self.reading or "names")) is None:
            rating = self._rating(gold) if self.scale and self.reading == "names" else None
            if rating is not None and rating not in self.scale.values():
                raise InvalidRequest(
                    f"The gold rating {quoted(gold.text)} lies between two labels. `scorer eval` "
                    "takes it, but a fit needs one of the labels: round it, or leave the row out."
                )
            raise UnknownLabel(
                f"The gold value {quoted(gold.text)} is not among the candidates' {self.reading}: "
                f"{gold.listed()}.",
                [gold.text.strip()],
            )
        return found

    def truth(self, row: Row) -> Truth:
        """As `gold`, but a rating may be anywhere on the scale."""
        if self.scale and self.reading == "names":
            gold = self._gold(row, self.candidates(row))
            if gold.read_as("names") is None and (rating := self._rating(gold)) is not None:
                return Truth(next((k for k, v in self.scale.items() if v == rating), None), rating)
        label = self.gold(row)
        return Truth(label, self.scale.get(label))

    def _rating(self, gold: Gold) -> float | None:
        number, scale = gold.number(), self.scale.values()
        return number if number is not None and min(scale) <= number <= max(scale) else None

    def _survey_candidates(self) -> int:
        """The most candidates that a row has."""
        if self._fixed:
            return len(self._fixed)
        most, first, same = 0, None, True
        for _, candidates in self._usable_rows():
            first = first or candidates
            most, same = max(most, len(candidates)), same and candidates == first
        if not first:
            raise ScorerError(f"No row has candidates. Row 1: {self._first_problem()}")
        self.labels = list(dict.fromkeys(first)) if first and same else None
        return most

    def _first_problem(self) -> str:
        row = next(self.table.rows(whole_file=True))
        try:
            self.candidates(row)
        except ScorerError as error:
            return row.problem or error.message
        return row.problem or "Its list is empty."

    def _settled_reading(self) -> Reading:
        if not (column := self.task.label):
            raise ScorerError("Name the gold column, with `label` in the task or with --label.")
        _check_gold_column(self.table, column)
        if classes := self.table.class_names(column):
            return self._class_reading(column, classes)
        if self.scale and self.task.labels_are in (None, "names"):
            return self._scale_reading(column)
        return settle(self._golds(), column, self.task.labels_are, fixed=bool(self._fixed))

    def _scale_reading(self, column: str) -> Reading:
        """A number on the scale is a rating, unless it may as well be an index."""
        stated, are_all_ratings = self.task.labels_are, True
        for gold in self._golds():
            if (rating := self._rating(gold)) is None:
                are_all_ratings = are_all_ratings and not gold.may_be_index()
            elif stated or not gold.may_be_index() or rating > len(self.scale):
                return "names"
        reading = settle(self._golds(), column, stated, fixed=bool(self._fixed))
        if are_all_ratings and reading in ("indices", "indices_from_1"):
            raise ScorerError(
                f"`{column}` may hold ratings or {READINGS[reading]}. Pass --labels-are names or "
                f"--labels-are {reading}, or set `labels_are` in the task."
            )
        return reading

    def _class_reading(self, column: str, classes: list[str]) -> Reading:
        """The file's names for its classes decide. Their order need not be the task's."""
        stated, labels = self.task.labels_are, self.labels or []
        if not any(self._golds()):
            raise ScorerError(f"`{column}` holds -1, which stands for no label, and no labels.")
        if all(matches(name, labels) for name in classes):
            return "names"
        indices = {name: str(index) for index, name in enumerate(classes)}
        is_numbered = set(labels) == set(indices.values()) and not set(labels) & set(classes)
        if is_numbered or stated in ("indices", "indices_from_1"):
            self._class_indices = indices
            stated = "names" if is_numbered else stated
        try:
            return settle(self._golds(), column, stated, fixed=bool(self._fixed))
        except ScorerError as error:
            raise ScorerError(
                f"{error.message} The file names its classes "
                f"{', '.join(map(quoted, classes[:10]))}. Use those as the task's labels, or pass "
                "--labels-are indices if its candidates are in that order."
            ) from None

    def _golds(self) -> Iterator[Gold]:
        for row, candidates in self._usable_rows():
            with suppress(ScorerError):
                yield self._gold(row, candidates)

    def _usable_rows(self) -> Iterator[tuple[Row, list[str]]]:
        """The others become errors when they are scored. A sample is read as its file is."""
        for row in self.table.rows(whole_file=True):
            try:
                if not row.problem and (candidates := self.candidates(row)):
                    yield row, candidates
            except ScorerError:
                continue

    def _gold(self, row: Row, candidates: list[str]) -> Gold:
        column = self.task.label or ""
        if (text := gold_text(row.values.get(column), column, candidates)) is None:
            lack = lacking_value(row.values, [column])
            raise InvalidRequest(lack or f"The row has no gold value in `{column}`.")
        options = self.task.candidates_from
        keys = row.values.get(self.task.label_list_column() or "")
        return Gold(
            row.number,
            self._class_indices.get(text, text),
            candidates,
            columns=options if isinstance(options, list) else [],
            label_list=list(map(str, keys)) if isinstance(keys, list) else [],
        )


@contextmanager
def open_labelled(
    file: InputFile, task: Task, label: str | None = None, labels_are: LabelsAre | None = None
) -> Iterator[Labelled]:
    """`label` and `labels_are` override the task's."""
    if task.ranks():
        raise ScorerError(ONLY_RANKS)
    task = replace(task, label=label or task.label, labels_are=labels_are or task.labels_are)

    def check(table: Table) -> None:
        """So that a long file is not read to its end first."""
        options = task.candidates_from if isinstance(task.candidates_from, list) else None
        if task.label and table.has_header and len(options or task.candidates or ()) > 1:
            _check_gold_column(table, task.label)

    with open_rows(file, task, check) as table:
        yield Labelled(table, task)


def _check_gold_column(table: Table, column: str) -> None:
    if not table.has(column):
        raise ScorerError(
            f"{table.file.name} has no gold column `{column}`. Name it with --label. Its columns "
            f"are {', '.join(map(quoted, table.columns[:20]))}."
        )
