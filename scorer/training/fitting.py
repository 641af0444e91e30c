"""Fits a whole task: each of its outputs, or the task itself if it has none."""

import sqlite3
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from scorer.datasets.tagged import WHOLE
from scorer.jobs.backend import Backend
from scorer.tables.table import Row
from scorer.tasks.task import Task
from scorer.training.calibration import Calibration, calibrate
from scorer.training.features import gather
from scorer.training.plan import Plan
from scorer.training.queries import Asker
from scorer.training.tags import calibrate_tags


def fit_task(
    backend: Backend,
    task: Task,
    plans: Mapping[str, Plan],
    store: sqlite3.Connection | None,
    *,
    keep_going: bool = False,
    false_positive_rate: float = 0.05,
    unlabelled: Sequence[Row] = (),
) -> tuple[Task, dict[str, Calibration]]:
    """Outputs share their rows' hidden states through the `store`."""
    results, outputs = {}, {}
    for name, plan in plans.items():
        output = task.outputs.get(name)
        part = task.for_output(name) if output else task
        asker = Asker(
            backend, replace(task, outputs={name: output} if output else {}), store, keep_going
        )
        if output and output.tags:
            results[name] = calibrate_tags(asker, part, plan, backend.served)
        else:
            gathered = gather(asker, part, plan, unlabelled)
            results[name] = calibrate(part, plan, gathered, backend.served, false_positive_rate)
        if output:
            found = results[name]
            fitted = {
                "fit": found.fit,
                "abstain": found.task.abstain,
                "thresholds": found.thresholds,
            }
            outputs[name] = replace(output, **fitted)
    return replace(task, outputs=outputs) if outputs else results[WHOLE].task, results
