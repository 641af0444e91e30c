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

from collections.abc import Callable
from dataclasses import dataclass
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


def plan_runs(lineage: Lineage, width: int, device: Any) -> list[Run]:
    runs: list[Run] = []
    run_of: list[Run] = []
    starts = set(lineage.starts)  # Spans never share a run, in which a NaN would spread.

    def keep(entry: int) -> None:
        run_of[entry].kept.add(entry - run_of[entry].start)

    for entry, parent in enumerate(lineage.parents):
        origin = (parent, lineage.resumes.get(entry))
        if (
            entry in starts
            or len(runs[-1].parents) == _RUN_ROWS
            or (parent < runs[-1].start and origin != (runs[-1].after_entry, runs[-1].after_state))
        ):
            runs.append(Run(entry, *origin))
            if parent >= 0:
                keep(parent)
        runs[-1].parents.append(max(parent - runs[-1].start, -1))
        run_of.append(runs[-1])
    for entry in lineage.saves.values():
        keep(entry)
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
