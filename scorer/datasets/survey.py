"""Finds the labels or tags that a file's columns hold."""

import heapq
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scorer.datasets.gold import SeveralLabels, gold_text, label_key
from scorer.datasets.tag_cells import entries_in, flag_in, joined_labels, tag_names, tags_in
from scorer.errors import ScorerError, quoted
from scorer.scoring.probabilities import number_in, scale_of
from scorer.tables.records import lacking_value
from scorer.tables.table import Row, Table
from scorer.tasks.placeholders import as_text

MOST_LABELS = 1000
_LONG_EXAMPLE = 400  # Characters. Every request holds the examples, so longer rows come last.
_NEARLY_ALL = 0.9  # A few stray cells do not turn a column of flags into one of names.
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z][a-z])")


@dataclass
class Label:
    typed: Counter[str] = field(default_factory=Counter)
    # A heap of the rows that would make the best examples: short ones, and otherwise by lot.
    drawn: list[tuple[int, float, list[str]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The commonest way to type it, and of several the plainest."""
        return min(self.typed, key=lambda t: (-self.typed[t], len(t.encode()), t.isupper()))

    def count(self, text: str) -> None:
        self.typed[re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", text.strip())] += 1


class Survey:
    """Of the rows that have a text. `skipped` has the cause for each row that gave nothing."""

    def __init__(self, table: Table, texts: list[str]) -> None:
        self._table, self._texts = table, texts
        self.skipped: dict[int, str] = {}

    def labels(self, column: str, shots: int = 0, seed: int = 0) -> list[Label]:
        """Each keeps `shots` rows that would serve as examples."""
        labels: dict[int | str, Label] = defaultdict(Label)
        lot = random.Random(seed)
        for row, values in self._rows([column]):
            try:
                if (gold := gold_text(row.values.get(column), column)) is None:
                    raise ScorerError("The row has no label.")
            except SeveralLabels:
                raise _seem_tags(column, str(row.values[column])) from None
            except ScorerError as error:
                self.skipped[row.number] = error.message
                continue
            (each := labels[label_key(gold)]).count(gold)
            size = max(sum(map(len, values)), _LONG_EXAMPLE)
            heapq.heappush(each.drawn, (-size, lot.random(), values))
            if len(each.drawn) > shots:
                heapq.heappop(each.drawn)
            if len(labels) > MOST_LABELS:
                break
        if joined := joined_labels([each.name for each in labels.values()]):
            raise _seem_tags(column, joined)
        _check_count(len(labels), column, "--label")
        return list(labels.values())

    def has_flags(self, column: str) -> bool:
        """Whether it says yes or no to one tag."""
        cells = (row.values.get(column) for row, _ in self._rows([column]))
        flags = Counter(
            flag_in(cell, column) is not None for cell in cells if cell not in (None, "")
        )
        return flags[True] >= _NEARLY_ALL * flags.total()

    def flag_counts(self, columns: list[str]) -> dict[str, int]:
        counts = dict.fromkeys(columns, 0)
        for row, _ in self._rows(columns):
            for column in columns:
                counts[column] += bool(flag_in(row.values.get(column), column))
        return counts

    def tag_counts(self, columns: list[str]) -> dict[str, int]:
        entries: dict[str, None] = {}
        is_separated = False
        for cell, column in self._cells(columns):
            entries |= dict.fromkeys(found := entries_in(cell, column))
            is_separated |= len(found) > 1
        known = set(map(label_key, tag_names(entries, is_separated)))
        _check_count(len(known), columns[0], "--tags")
        tags: dict[int | str, Label] = defaultdict(Label)
        for cell, column in self._cells(columns):
            for key, text in {label_key(t): t for t in tags_in(cell, column, known)}.items():
                tags[key].count(text)
        return counts_of(list(tags.values()))

    def _cells(self, columns: list[str]) -> Iterator[tuple[Any, str]]:
        return ((row.values.get(c), c) for row, _ in self._rows(columns) for c in columns)

    def _rows(self, columns: list[str]) -> Iterator[tuple[Row, list[str]]]:
        for row in self._table.rows():
            try:
                if problem := row.problem or lacking_value(row.values, columns):
                    raise ScorerError(problem)
                values = [as_text(row.values.get(name), name) for name in self._texts]
                if values and not "".join(values).strip():
                    raise ScorerError("The row has no text.")
            except ScorerError as error:
                self.skipped[row.number] = error.message
            else:
                yield row, values


def counts_of(labels: list[Label]) -> dict[str, int]:
    """Each one's rows, in the order in which a task lists them."""
    counts = {each.name: each.typed.total() for each in labels}
    names = sorted(counts, key=lambda n: number_in(n) or 0) if scale_of(counts) else sorted(counts)
    return {name: counts[name] for name in names}


def readable(name: str) -> str:
    """card_arrival, CARD_ARRIVAL and CardArrival are all "card arrival"."""
    words = " ".join(_WORD_BREAK.sub(" ", name).split())
    return name if words in ("", name) else words.lower()


def spelled(names: list[str]) -> dict[str, str]:
    """Each label, and the words that a model would say for it."""
    spellings = {name: readable(name) for name in names}
    uses = Counter(spellings.values())
    return {name: said if uses[said] == 1 else name for name, said in spellings.items()}


def _check_count(count: int, column: str, flag: str) -> None:
    if count > MOST_LABELS:
        raise ScorerError(
            f"`{column}` has over {MOST_LABELS:,} different values, which is the limit. Name the "
            f"labels' column with {flag}."
        )


def _seem_tags(column: str, cell: str) -> ScorerError:
    return ScorerError(
        f"`{column}` seems to hold tags, since a cell has several labels: {quoted(cell)}. Name it "
        f"with --tags {column}, and not with --label. If each cell is one label, write it without "
        "that separator."
    )
