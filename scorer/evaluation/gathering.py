"""Decides what a calibration must ask the service, and asks no more."""

import math
from dataclasses import dataclass

import numpy as np

from scorer.errors import ScorerError
from scorer.evaluation.asking import Asker, Normalize, Scored
from scorer.evaluation.discriminants import StateFits
from scorer.evaluation.fitting import Examples, Floats, Ints
from scorer.evaluation.plan import AMPLE_ROWS, Plan
from scorer.tables.table import Row
from scorer.tasks.task import Task

_SURVEY_ROWS = 48
_CLEAR_LEAD = 3  # Standard errors, in rows that only one of two methods gets right.


@dataclass(frozen=True)
class Gathered:
    gold: Ints
    states: StateFits | None
    examples: Examples | None = None  # This and `logs` are missing if no label was scored.
    logs: dict[Normalize | None, Floats] | None = None


def gather(asker: Asker, task: Task, plan: Plan) -> Gathered:
    """Adds to the plan's notes and errors."""
    labels, rows = task.fixed_labels() or [], plan.usable()
    only_hidden = plan.methods == ["hidden"]
    wanted = "hidden" in plan.methods or (plan.target_accuracy and labels and not task.window)
    if not (layers := asker.layers() if wanted else None) and wanted:
        lack = "This service cannot read hidden states"
        if only_hidden:
            raise ScorerError(f"{lack}. Use the built-in engine's tree pass, or another --method.")
        plan.notes.append(f"{lack}, so only the other methods are tried.")
    unread: dict[int, str] = {}
    states = asker.states(rows, layers, unread) if layers else {}

    def state_fits(rows: list[Row]) -> Gathered:
        assert layers
        gold = np.array([labels.index(plan.gold[row.number]) for row in rows])
        matrix = np.array([states[row.number] for row in rows])
        return Gathered(gold, StateFits(matrix, layers, gold, _inputs(plan, rows), len(labels)))

    may_skip = task.candidate_logprobs is False and not plan.is_by_request
    read = [row for row in rows if row.number in states]
    alone = (
        state_fits(read)
        if may_skip and "hidden" in plan.methods and len(read) > AMPLE_ROWS
        else None
    )
    picked = np.random.default_rng(0).permutation(len(read or rows))[:_SURVEY_ROWS]
    surveyed: dict[int, Scored] = {}
    token_ids: list[int] = []
    if alone or "wide" in plan.methods:
        surveyed, token_ids = asker.survey([(read or rows)[index] for index in sorted(picked)])
    places = [index for index in picked if alone and read[index].number in surveyed]
    if alone and _labels_lag(alone, places, [surveyed[read[i].number] for i in places], plan):
        plan.errors |= unread
        return alone
    if only_hidden:
        plan.errors |= unread
        return state_fits(plan.usable())

    token_ids = token_ids if "wide" in plan.methods else []
    scored = asker.scores(rows, token_ids, plan.errors)
    rows = plan.usable()
    fits = alone.states if alone and len(read) == len(rows) else None
    if missed := next((row.number for row in rows if row.number in unread), None):
        plan.notes.append(f"Hidden states are not tried, because of row {missed}: {unread[missed]}")
        fits = None
    elif layers and not fits:
        fits = state_fits(rows).states
    answers = [scored[row.number] for row in rows]
    gold = np.array([scored[row.number].labels.index(plan.gold[row.number]) for row in rows])
    names = [name for name in answers[0].logs if all(name in answer.logs for answer in answers)]
    logs = {name: _padded([answer.logs[name] for answer in answers]) for name in names}
    readout = np.array([answer.readout for answer in answers], float)
    examples = Examples(logs[None], gold, readout, token_ids, _inputs(plan, rows))
    return Gathered(gold, fits, examples, logs)


def _labels_lag(alone: Gathered, places: list[int], sample: list[Scored], plan: Plan) -> bool:
    """Whether the labels' logprobs, less each label's mean as a bias would take it, do so much
    worse on a sample that scoring them for every row would be wasted."""
    if not (sample and alone.states):
        return False
    logs, gold = np.array([scored.logs[None] for scored in sample]), alone.gold[places]
    by_labels = (logs - logs.mean(axis=0)).argmax(axis=1) == gold
    by_states = alone.states.cross_validate()[places].argmax(axis=1) == gold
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
