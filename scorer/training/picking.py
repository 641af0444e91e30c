"""Picks the rows that are most worth labelling next: those that a task is least sure of."""

import heapq
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from scorer.errors import InvalidRequest
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.protocol.api import OutputScore, Score
from scorer.tables.table import Row
from scorer.tasks.task import Task

_SHORTLIST = 3  # Times as many rows as are wanted.
_STRANGE_SHARE = 0.2  # They may show a missing label, but most are just off the subject.


class _Doubt(NamedTuple):
    size: float  # 1 for a tie.
    number: int  # Negated, so that of equal rows the first stays.
    about: frozenset[str]  # The labels or the tag.
    row: Row
    score: Score


class Picker:
    """It holds a few times `count` rows, however long the file is."""

    def __init__(self, task: Task, count: int) -> None:
        self._task, self._count = task, count
        self._options = task.option_columns()
        self._gold = [column for column in task.gold_columns() if column not in task.columns()]
        self.tally = Tally()
        self._unclear: list[_Doubt] = []
        self._strange: list[_Doubt] = []
        self._seen: set[int] = set()

    def is_wanted(self, row: Row) -> bool:
        """Whether it has no label yet, and repeats no earlier row."""
        is_new = True
        with suppress(InvalidRequest):  # Scoring the row will report it.
            options = (str(row.values.get(column)) for column in self._options)
            is_new = (key := hash((*self._task.input_key(row.values), *options))) not in self._seen
            self._seen.add(key)
        return is_new and not any(_is_filled(row.values.get(column)) for column in self._gold)

    def add(self, row: Row, outcome: Outcome) -> None:
        if not isinstance(outcome, Score):
            self.tally.add(row.number, outcome.message)
            return
        self.tally.add(row.number, None)
        answers: dict[str, OutputScore | Score] = {**outcome.outputs} or {"": outcome}
        size, about = max((self._doubt(*pair) for pair in answers.items()), key=lambda d: d[0])
        is_strange = any(each.abstain_reason == "unlike_any_label" for each in answers.values())
        kept = self._strange if is_strange else self._unclear
        heapq.heappush(kept, _Doubt(size, -row.number, about, row, outcome))
        if len(kept) > _SHORTLIST * self._count:
            heapq.heappop(kept)

    def picked(self) -> list[tuple[Row, Score]]:
        """The most useful first."""
        unclear, strange = _varied(self._unclear), _varied(self._strange)
        few = strange[: max(int(self._count * _STRANGE_SHARE), self._count - len(unclear))]
        return [(each.row, each.score) for each in unclear[: self._count - len(few)] + few]

    def _doubt(self, name: str, answer: OutputScore | Score) -> tuple[float, frozenset[str]]:
        shares, output = answer.probabilities, self._task.outputs.get(name)
        if output and output.tags:
            gaps = {tag: abs(share - output.threshold(tag)) for tag, share in shares.items()}
            tag = min(gaps, key=gaps.__getitem__)
            return 1 - 2 * gaps[tag], frozenset([tag])
        best = heapq.nlargest(2, shares, key=shares.__getitem__)
        return 1 - shares[best[0]] + sum(shares[label] for label in best[1:]), frozenset(best)


def _varied(doubts: list[_Doubt]) -> list[_Doubt]:
    """One for each confusion before any has two, since rows on the same one teach the same."""
    taken: Counter[frozenset[str]] = Counter()

    def turn(doubt: _Doubt) -> int:
        taken[doubt.about] += 1
        return taken[doubt.about]

    return sorted(sorted(doubts, reverse=True), key=turn)


def _is_filled(cell: object) -> bool:
    return cell not in (None, [], -1) and bool(str(cell).strip())
