"""From a task and a labelled file to a fitted task, with held-out figures."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from scorer.errors import ScorerError, quoted
from scorer.evaluation import fitting, metrics
from scorer.evaluation.examples import gather, readout_tokens
from scorer.evaluation.fitting import Examples, Floats
from scorer.evaluation.labelled import Labelled
from scorer.jobs.backend import Backend
from scorer.jobs.tally import Tally
from scorer.tasks.task import Fit, Task

UNFITTED = "unfitted"
_FEWEST_ROWS = 20
_AMPLE_ROWS = 200


@dataclass
class Calibration:
    task: Task
    method: str
    held_out: dict[str, dict[str, float]]  # Each method's figures.
    notes: list[str]
    tally: Tally


def count_gold(labelled: Labelled) -> Counter[str]:
    """Refuses a file that cannot be fitted, which needs no model."""
    if not labelled.reading:
        raise ScorerError("A task with one candidate has no probabilities to fit.")
    counts: Counter[str] = Counter()
    for row in labelled.table.rows():
        with suppress(ScorerError):
            counts[labelled.gold(row)] += 1
    _require_rows(counts.total())
    if labelled.task.fixed_labels() and len(counts) < 2:
        raise ScorerError(
            f"Every row is labelled {quoted(next(iter(counts)))}. A fit needs rows of other "
            "labels too."
        )
    return counts


def _require_rows(rows: int, cause: str | None = None) -> None:
    if rows < _FEWEST_ROWS:
        raise ScorerError(
            f"Too few rows: {rows} are usable. A fit needs {_FEWEST_ROWS}, and {_AMPLE_ROWS} or "
            "more "
            f"give a dependable one. {cause or ''}".strip()
        )


def calibrate(
    backend: Backend,
    labelled: Labelled,
    counts: Counter[str],
    false_positive_rate: float,
    keep_going: bool = False,
) -> Calibration:
    task = replace(labelled.task, fit=None)
    labels = task.fixed_labels() or []
    rarest = min(labels, key=counts.__getitem__, default="")
    wide = bool(labels) and counts[rarest] >= fitting.ROWS_FOR_THE_READOUT
    examples, tally = gather(
        backend,
        task,
        labelled,
        readout_tokens(backend, task, labelled, keep_going) if wide else [],
        keep_going,
    )
    _require_rows(len(examples.gold), tally.first_error)

    notes = []
    if not labels:
        notes.append("The labels differ from row to row, so only a temperature can be fitted.")
    elif not wide:
        notes.append(
            f"Too few rows for every method: {quoted(rarest)} has {counts[rarest]}. A bias needs "
            f"{fitting.ROWS_FOR_A_BIAS} of each label, and the wide readout "
            f"{fitting.ROWS_FOR_THE_READOUT}."
        )
    if len(examples.gold) < _AMPLE_ROWS:
        notes.append(f"With under {_AMPLE_ROWS} rows, these figures are rough.")

    trials = {trial.method.name: trial for trial in fitting.cross_validate(examples)}
    predictions = {UNFITTED: examples.logs} | {
        name: trial.held_out for name, trial in trials.items()
    }
    figures = {name: _figures(examples, logs) for name, logs in predictions.items()}
    best = min(figures, key=lambda name: figures[name]["nll"])
    fit = (
        Fit(backend.model)
        if best == UNFITTED
        else fitting.fit_all_rows(trials[best].method, examples, backend.model)
    )
    task = replace(task, fit=replace(fit, precision=backend.precision))
    if task.threshold is not None and "auc" in figures[best]:
        positive = labels.index(task.window.highest) if task.window else 1
        task, note = _with_threshold(
            task, examples.gold == positive, predictions[best], positive, false_positive_rate
        )
        notes.append(note)
    return Calibration(task, best, figures, notes, tally)


def _figures(examples: Examples, logs: Floats) -> dict[str, float]:
    correct = logs.argmax(axis=1) == examples.gold
    figures = {
        "nll": metrics.nll(logs[np.arange(len(logs)), examples.gold]),
        "accuracy": metrics.accuracy(correct),
        "ece": metrics.ece(np.exp(logs.max(axis=1)), correct),
    }
    if examples.fixed_labels and logs.shape[1] == len(set(examples.gold)) == 2:
        figures["auc"] = metrics.auc(examples.gold == 1, logs[:, 1] - logs[:, 0])
    return figures


def _with_threshold(
    task: Task, is_positive: ArrayLike, logs: Floats, positive: int, rate: float
) -> tuple[Task, str]:
    point = metrics.Roc(is_positive, logs[:, positive] - logs[:, 1 - positive]).at(rate)
    if point.threshold is None:
        return (
            task,
            f"No threshold catches anything within {rate:.1%} false positives; it stays "
            f"{task.threshold:g}.",
        )
    return replace(task, threshold=point.threshold), (
        f"The threshold is {point.threshold:.4g}: held out, it catches {point.recall:.1%} of the "
        f"positive rows, with {point.false_positive_rate:.1%} false positives."
    )
