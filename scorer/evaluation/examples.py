"""Scores a labelled file, and gathers what the fits learn from."""

import math
from collections import defaultdict
from contextlib import closing
from itertools import islice

import numpy as np
from msgspec.structs import replace

from scorer.api import Score
from scorer.errors import ScorerError
from scorer.evaluation.fitting import Examples
from scorer.evaluation.labelled import Labelled
from scorer.jobs.backend import Backend, Outcome
from scorer.jobs.driver import run_job
from scorer.jobs.pipeline import answer_rows
from scorer.jobs.tally import Tally
from scorer.jobs.work import Scoring
from scorer.tables.table import Row
from scorer.tasks.fit import log_probabilities
from scorer.tasks.task import Task

_READOUT_WIDTH = 128
_SURVEY_ROWS = 48


def readout_tokens(
    backend: Backend, task: Task, labelled: Labelled, keep_going: bool = False
) -> list[int]:
    """The tokens that are likeliest on average at the answer position. No label is looked at."""
    table = labelled.table
    sample = islice(table.rows(), 0, None, max(table.size // _SURVEY_ROWS, 1))
    mass: dict[int, float] = defaultdict(float)
    survey = Scoring(replace(task, top_logprobs=_READOUT_WIDTH))
    with closing(answer_rows(backend, survey, sample, keep_going)) as scored:
        for _, outcome in scored:
            if isinstance(outcome, Score):
                for entry in outcome.top_logprobs or ():
                    mass[entry.id] += math.exp(entry.logprob)
    return sorted(mass, key=lambda token: -mass[token])[:_READOUT_WIDTH]


def gather(
    backend: Backend, task: Task, labelled: Labelled, token_ids: list[int], keep_going: bool = False
) -> tuple[Examples, Tally]:
    logs, gold, readout, tally = [], [], [], Tally()

    def add(row: Row, outcome: Outcome) -> None:
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            gold.append(list(outcome.probabilities).index(labelled.gold(row)))
        except ScorerError as error:
            tally.add(row.number, error.message)
            return
        tally.add(row.number, None)
        logs.append(log_probabilities(outcome))
        readout.append(np.array(outcome.token_id_logprobs, np.float32))

    run_job(
        backend,
        replace(task, logprob_token_ids=token_ids),
        labelled.table,
        observe=add,
        keep_going=keep_going,
    )
    width = max(map(len, logs), default=0)
    padded = np.array([row + [-math.inf] * (width - len(row)) for row in logs])
    fixed = task.fixed_labels() is not None
    return Examples(padded, np.array(gold), np.array(readout, float), token_ids, fixed), tally
