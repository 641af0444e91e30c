"""Decides what a calibration must ask the service, and asks no more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from scorer.errors import ScorerError
from scorer.tables.table import Row
from scorer.tasks.task import Task
from scorer.training.cross_validation import Floats, Ints
from scorer.training.lda import LdaFits, Recipe
from scorer.training.logistic import Examples
from scorer.training.plan import AMPLE_ROWS, Plan
from scorer.training.queries import Asker, Normalize, Scored

_SURVEY_ROWS = 48
_CLEAR_LEAD = 3  # Standard errors, in rows that only one of two methods gets right.


@dataclass(frozen=True)
class Gathered:
    gold: Ints
    states: LdaFits | None
    examples: Examples | None = None  # This and `logs` are missing if no label was scored.
    logs: dict[Normalize | None, Floats] | None = None
    fallback_separator: Literal["", " "] = ""


def gather(asker: Asker, task: Task, plan: Plan, unlabelled: Sequence[Row]) -> Gathered:
    """Adds to the plan's notes and errors."""
    join = asker.settle_join(plan.usable(), _SURVEY_ROWS)
    return replace(_gather(asker, task, plan, unlabelled), fallback_separator=join)


def _gather(asker: Asker, task: Task, plan: Plan, unlabelled: Sequence[Row]) -> Gathered:
    rows, states = plan.usable(), _States(asker, task, plan, unlabelled)
    if plan.methods == ["hidden"]:
        plan.errors |= states.errors
        return states.fitted(plan.usable())
    read = [row for row in rows if row.number not in states.errors]
    may_skip = states.layers and task.candidate_logprobs is False and not plan.is_by_request
    alone = states.fitted(read) if may_skip and len(read) > AMPLE_ROWS else None
    token_ids: list[int] = []
    if alone or "wide" in plan.methods:
        pool = read if alone else rows
        places = np.sort(np.random.default_rng(0).permutation(len(pool))[:_SURVEY_ROWS])
        surveyed, token_ids = asker.survey([pool[place] for place in places])
        sample = {at: surveyed[pool[at].number] for at in places if pool[at].number in surveyed}
        if alone and "hidden" in plan.methods and _labels_lag(alone, sample, plan):
            plan.errors |= states.errors
            return alone
    examples, logs = _score_labels(asker, plan, token_ids if "wide" in plan.methods else [])
    rows, fits = plan.usable(), None
    if missed := next((row.number for row in rows if row.number in states.errors), None):
        cause = states.errors[missed]
        plan.notes.append(f"Hidden states are not tried, because of row {missed}: {cause}")
    elif states.layers:
        fits = (alone if alone and rows == read else states.fitted(rows)).states
    return Gathered(examples.gold, fits, examples, logs)


class _States:
    """The rows' hidden states, if the plan wants them and the service has them."""

    def __init__(self, asker: Asker, task: Task, plan: Plan, unlabelled: Sequence[Row]) -> None:
        self._plan, self._labels = plan, task.fixed_labels() or []
        for_distance = plan.target_accuracy and self._labels and task.has_one_prompt()
        wanted = "hidden" in plan.methods or for_distance
        self.layers = asker.layers() if wanted else None
        if wanted and not self.layers:
            lack = "This service cannot read hidden states"
            if plan.methods == ["hidden"]:
                raise ScorerError(f"{lack}. Use the built-in engine, or another --method.")
            plan.notes.append(f"{lack}, so only the other methods are tried.")
        self.errors: dict[int, str] = {}
        self._read = asker.states(plan.usable(), self.layers, self.errors) if self.layers else {}
        self._names = self._unlabelled = None
        if self.layers and "hidden" in plan.methods:
            self._names = None if task.image_columns else asker.name_states(self.layers)
            # A labelled row among them would be seen by the fit that it is held out from.
            known = {_identity(task, row) for row in plan.rows} if unlabelled else ()
            others = [row for row in unlabelled if _identity(task, row) not in known]
            if found := asker.states(others, self.layers, {}) if others else {}:
                self._unlabelled = np.array(list(found.values()))
        if unlabelled and self._unlabelled is None:
            plan.notes.append(
                "The unlabelled rows are not used: it takes new ones, and a fit of hidden states."
            )

    def fitted(self, rows: list[Row]) -> Gathered:
        assert self.layers
        gold = np.array([self._labels.index(self._plan.gold[row.number]) for row in rows])
        states, inputs = np.array([self._read[r.number] for r in rows]), _inputs(self._plan, rows)
        fits = partial(LdaFits, states, self.layers, gold, inputs, len(self._labels))
        best = fits(Recipe())
        # Each of these helps some tasks and harms others, so held-out rows decide.
        if "hidden" in self._plan.methods:
            best = min(best, fits(Recipe(normalized=True)), key=LdaFits.loss)
        if self._names is not None:
            best = min(best, fits(best.recipe._replace(names=self._names)), key=LdaFits.loss)
        if self._unlabelled is not None:
            taught = fits(best.recipe._replace(unlabelled=self._unlabelled))
            self._plan.notes.append(
                f"The held-out log loss is {best.loss():.3f} without the {len(self._unlabelled):,} "
                f"unlabelled rows, and {taught.loss():.3f} with them. The fit takes the lower."
            )
            best = min(best, taught, key=LdaFits.loss)
        return Gathered(gold, best)


def _identity(task: Task, row: Row) -> object:
    """Two folders may have images of one name."""
    return task.input_key(row.values), row.folder.resolve() if task.image_columns else None


def _score_labels(
    asker: Asker, plan: Plan, token_ids: list[int]
) -> tuple[Examples, dict[Normalize | None, Floats]]:
    scored = asker.scores(plan.usable(), token_ids, plan.errors)
    rows = plan.usable()
    answers = [scored[row.number] for row in rows]
    gold = np.array([scored[row.number].labels.index(plan.gold[row.number]) for row in rows])
    names = [name for name in answers[0].logs if all(name in answer.logs for answer in answers)]
    logs = {name: _padded([answer.logs[name] for answer in answers]) for name in names}
    readout = np.array([answer.readout for answer in answers], float)
    return Examples(logs[None], gold, readout, token_ids, _inputs(plan, rows)), logs


def _labels_lag(alone: Gathered, sample: dict[int, Scored], plan: Plan) -> bool:
    """Whether the labels' logprobs, less each label's mean as a bias would take it, do so much
    worse on a sample that scoring them for every row would be wasted. Its keys index `alone`."""
    if not (sample and alone.states):
        return False
    logs, places = np.array([scored.logs[None] for scored in sample.values()]), list(sample)
    by_labels = (logs - logs.mean(axis=0)).argmax(axis=1) == alone.gold[places]
    by_states = alone.states.held_out[places].argmax(axis=1) == alone.gold[places]
    lead = by_states.sum() - by_labels.sum()
    if lead <= _CLEAR_LEAD * math.sqrt((by_labels != by_states).sum()):
        return False
    plan.notes.append(
        f"Of {len(sample)} sampled rows, hidden states get {by_states.sum()} right and the labels' "
        f"logprobs {by_labels.sum()}, so the rest are not scored. --method can ask for them."
    )
    return True


def _inputs(plan: Plan, rows: list[Row]) -> Ints:
    return np.array([plan.inputs[row.number] for row in rows])


def _padded(rows: list[Floats]) -> Floats:
    padded = np.full((len(rows), max(map(len, rows))), -math.inf)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded
