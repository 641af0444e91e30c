"""From a task and what was gathered about its rows to a fitted task, with held-out figures."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from scorer.evaluation import metrics
from scorer.protocol.api import ServedModel
from scorer.tasks.fit import Abstain, Fit
from scorer.tasks.task import Task
from scorer.training.abstention import Abstention, fit_abstention
from scorer.training.cross_validation import Floats, Ints
from scorer.training.features import Gathered
from scorer.training.model_selection import ALONE, Trial, choose, label_trials, state_trials
from scorer.training.plan import Plan


@dataclass
class Calibration:
    task: Task
    fit: Fit
    rows: int
    method: str
    held_out: dict[str, dict[str, float]]  # Each method's figures.
    abstention: Abstention | None = None
    thresholds: dict[str, float] = field(default_factory=dict)  # Of tags.


def calibrate(
    task: Task,
    plan: Plan,
    gathered: Gathered,
    model: ServedModel,
    false_positive_rate: float,
) -> Calibration:
    """Adds to the plan's notes."""
    gold, states, labels = gathered.gold, gathered.states, task.fixed_labels() or []
    trials: dict[str, Trial] = {}
    if gathered.examples and gathered.logs:
        trials |= label_trials(gathered.examples, gathered.logs, plan.methods)
    if states and "hidden" in plan.methods:
        trials |= state_trials(states, gathered.logs[None] if gathered.logs else None)
    figures = {name: _figures(t.held_out, gold, len(labels)) for name, t in trials.items()}
    best = choose(trials, gold, may_skip_labels=task.candidate_logprobs is False)
    chosen = trials[best]
    fit = replace(
        chosen.fit(model.name),
        precision=model.precision,
        fingerprint=model.fingerprint or None,
        fallback_separator=gathered.fallback_separator,
    )
    if best == ALONE and task.candidate_logprobs is not False:
        plan.notes.append(
            "This fit uses no logprob. If your callers need none either, `candidate_logprobs = "
            "false` at the top of the task makes requests faster."
        )

    choices = chosen.held_out.argmax(axis=1)
    if task.threshold is not None and "auc" in figures[best] and (flagged := task.flagged_label()):
        positive = labels.index(flagged)
        task, note = _with_threshold(
            task, gold == positive, chosen.held_out, positive, false_positive_rate
        )
        plan.notes.append(note)
        is_flagged = np.exp(chosen.held_out[:, positive]) >= task.threshold
        choices = np.where(is_flagged, positive, 1 - positive)

    abstention, rule = None, task.abstain and Abstain(task.abstain.below)
    if (target := plan.target_accuracy) is not None:
        confidence, correct = (
            np.exp(chosen.held_out[np.arange(len(gold)), choices]),
            choices == gold,
        )
        abstention = fit_abstention(
            confidence, correct, states.distances if states else None, target
        )
        rule = abstention.rule
        plan.notes.append(abstention.note())
        if states:
            fit = replace(fit, hidden=states.with_centroids(fit.hidden))
        else:
            plan.notes.append("Without hidden states, it cannot tell text that fits no label.")
    elif rule:
        plan.notes.append(
            f"It still abstains below probability {rule.below:.4g}, and for no other reason. "
            "--target-accuracy fits a new rule."
        )
    task = replace(task, fit=fit, abstain=rule, normalize=chosen.normalize or task.normalize)
    return Calibration(task, fit, len(gold), best, figures, abstention)


def _figures(logs: Floats, gold: Ints, fixed_labels: int) -> dict[str, float]:
    correct = logs.argmax(axis=1) == gold
    figures = {
        "nll": metrics.nll(logs[np.arange(len(logs)), gold]),
        "accuracy": float(correct.mean()),
        "ece": metrics.ece(np.exp(logs.max(axis=1)), correct),
    }
    if fixed_labels == len(set(gold)) == 2:
        figures["auc"] = metrics.Roc(gold == 1, logs[:, 1] - logs[:, 0]).auc()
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
