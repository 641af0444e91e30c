"""A linear recurrence over a tree of tokens, in plain torch, with no state for each node.

It is the usual chunked form, with the mask of ancestors in place of the causal one. For each head,
with S the state before the run and G the log decay summed along each row's path:

    D[i, j] = exp(G[i] - G[j]) where j is i or an ancestor of it, else 0
    out     = exp(G) * (Q @ S) + (D * (Q @ K.T)) @ U
    state after row i = exp(G[i]) * S + (D[i] * K.T) @ U

U is what each row writes. In Mamba2 that is its value V. The delta rule writes only what the state
does not hold yet, which depends on the rows before it. That is one triangular solve:

    (I + strictly_lower(beta * D * (K @ K.T))) @ U = beta * (V - exp(G) * (K @ S))
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from scorer.engine.tree.messages import Lineage

_RUN_ROWS = 128  # The work for each row grows with the length of its run.


@dataclass(frozen=True)
class Inputs:
    """One run's, in float32. The first three are [heads, rows, size], the others [heads, rows]."""

    query: Any
    key: Any
    value: Any
    log_decay: Any
    beta: Any = None  # Only for the delta rule.


class Run:
    """Consecutive entries of one span that all go on from the same state."""

    def __init__(self, start: int, after_entry: int, after_state: int | None) -> None:
        self.start = start
        self.after_entry = after_entry  # -1 if it goes on from a stored state, or from nothing.
        self.after_state = after_state
        self.parents: list[int] = []  # Within the run; -1 is the state that it goes on from.
        self.kept: set[int] = set()  # The rows whose states are needed afterwards.

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + len(self.parents))

    def prepare(self, width: int, device: Any) -> None:
        """`seen[i, j]`: j is i or an ancestor of it. `window[i]`: i and its nearest ancestors,
        the earliest first, as indices into the `width` - 1 tokens before the run and its rows."""
        rows = len(self.parents)
        seen = np.eye(rows + 1, rows, dtype=bool)
        window = np.empty((rows + 1, width), np.int64)
        window[-1] = np.arange(-1, width - 1)  # The last rows of both stand for the parent -1.
        for row, parent in enumerate(self.parents):
            seen[row] |= seen[parent]
            window[row, :-1], window[row, -1] = window[parent, 1:], width - 1 + row
        self.seen, self.window = (torch.from_numpy(each[:-1]).to(device) for each in (seen, window))


def cut_runs(lineage: Lineage, longest: int) -> list[Run]:
    """Only an entry that does not follow the one before it costs a step of Python."""
    parents = np.array(lineage.parents)
    jumps: list[int] = np.flatnonzero(parents != np.arange(-1, len(parents) - 1)).tolist()
    runs: list[Run] = []
    # Spans never share a run, in which a NaN would spread.
    for start, span_stop in pairwise([*lineage.starts, len(parents)]):
        while start < span_stop:
            stop = _end_of_run(lineage, jumps, start, min(start + longest, span_stop), span_stop)
            runs.append(Run(start, lineage.parents[start], lineage.resumes.get(start)))
            runs[-1].parents = np.maximum(parents[start:stop] - start, -1).tolist()
            start = stop
    starts = [run.start for run in runs]
    for entry in {*(run.after_entry for run in runs), *lineage.saves.values()} - {-1}:
        run = runs[bisect_right(starts, entry) - 1]
        run.kept.add(entry - run.start)
    return runs


def _end_of_run(lineage: Lineage, jumps: list[int], start: int, limit: int, span_stop: int) -> int:
    parents, resumes = lineage.parents, lineage.resumes
    inside = jumps[bisect_right(jumps, start) : bisect_left(jumps, limit)]
    origin = parents[start], resumes.get(start)
    for entry in inside:
        if parents[entry] < start and (parents[entry], resumes.get(entry)) != origin:
            return entry
    if limit == span_stop:
        return limit
    # Cut inside a branch, the rest of that branch would be a run to itself.
    late = [entry for entry in inside if entry > limit - (limit - start) // 4]
    return min((limit, *reversed(late)), key=parents.__getitem__)


def plan_runs(lineage: Lineage, width: int, device: Any) -> list[Run]:
    runs = cut_runs(lineage, _RUN_ROWS)
    for run in runs:
        run.prepare(width, device)
    return runs


def recur(run: Run, inputs: Inputs, state: Any) -> tuple[Any, Callable[[int], Any]]:
    """The outputs, [heads, rows, size], and a function for the state after any row.
    `state`: [heads, key size, value size]."""
    query, key, written = inputs.query, inputs.key, inputs.value
    total = inputs.log_decay @ run.seen.T.float()
    decay = (total[:, :, None] - total[:, None, :]).masked_fill_(~run.seen, -torch.inf).exp_()
    carried = total.exp()[..., None]
    if inputs.beta is not None:
        beta = inputs.beta[..., None]
        written = torch.linalg.solve_triangular(
            beta * decay * (key @ key.mT),
            beta * (written - carried * (key @ state)),
            upper=False,
            unitriangular=True,
        )

    def state_after(row: int) -> Any:
        return carried[:, row, None] * state + (decay[:, row, :, None] * key).mT @ written

    return carried * (query @ state) + (decay * (query @ key.mT)) @ written, state_after
