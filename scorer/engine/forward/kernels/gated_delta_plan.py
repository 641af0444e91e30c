"""Turns a pass's lineage into the tables of the gated delta kernels.

A *step* computes one run's outputs, and the state after one of its rows. A run with several such
rows takes a step for each. A *chain* is steps that hand their state on in registers; it may leave
its last state in a scratch place, for other chains or for the store. A *lane* is chains that run
one after another. Lanes run at once, so a chain goes into the lane of the one that it follows: no
program ever waits for another, and none can race.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from scorer.engine.forward.recurrence import cut_runs
from scorer.engine.forward.upload import Tables, table
from scorer.engine.tree.messages import Lineage

LANES = 4


@dataclass
class _Chain:
    """Places count from 1, and 0 is none. With neither source, it begins a text."""

    lane: int
    from_store: int
    from_scratch: int
    to_scratch: int = 0
    steps: list[tuple[int, int, int]] = field(default_factory=list)  # First entry, entries, row.


def room(rows: int, run_rows: int) -> dict[str, int]:
    """For a graph: as many replayed lines as rows, and a further run for each 16."""
    entries, steps = 2 * rows + 64, rows // run_rows + rows // 16 + 8
    lengths = {"windows": entries, "parents": entries, "steps": steps, "chains": steps}
    return lengths | {"kept": rows // 64 + 8, "records": rows}


def tables(lineage: Lineage, width: int, run_rows: int, states: int) -> Tables:
    lanes, scratch = _chains(lineage, run_rows)
    chains = [chain for lane in lanes for chain in lane]
    stops = accumulate(len(chain.steps) for chain in chains)
    saved = {entry: place + 1 for place, entry in lineage.saves.items()}
    parents = table(lineage.parents)
    windows = _windows(lineage, parents, width, states)
    windows[list(saved), width] = [scratch[entry] for entry in saved]
    recorded = windows[list(lineage.records.values()), width - 1]
    return {
        "windows": windows,
        "parents": parents,
        "steps": table([step for chain in chains for step in chain.steps], 3),
        "chains": table(
            [
                (c.from_store, c.from_scratch, c.to_scratch, stop - len(c.steps), stop)
                for c, stop in zip(chains, stops, strict=True)
            ],
            5,
        ),
        "lanes": table([0, *accumulate(map(len, lanes))]),
        "kept": table([saved.get(entry, 0) for entry in scratch]),  # Each one's place in the store.
        "records": np.stack((recorded, table(list(lineage.records))), axis=1),  # Row, line.
    }


def _chains(lineage: Lineage, run_rows: int) -> tuple[list[list[_Chain]], dict[int, int]]:
    """Each lane's chains, and the scratch place of each entry that has one."""
    runs = cut_runs(lineage, run_rows)
    steps = [(run, row) for run in runs for row in sorted(run.kept) or [0]]
    followers, saved = Counter(run.after_entry for run, _ in steps), set(lineage.saves.values())
    lanes: list[list[_Chain]] = [[] for _ in range(LANES)]
    loads = [0] * LANES
    ending_at: dict[int, _Chain] = {}
    scratch: dict[int, int] = {}
    for run, row in steps:
        chain = ending_at.get(run.after_entry)
        if chain is None or chain.to_scratch:
            lane = chain.lane if chain else loads.index(min(loads))
            stored = 0 if run.after_state is None else run.after_state + 1
            chain = _Chain(lane, stored, scratch.get(run.after_entry, 0))
            lanes[lane].append(chain)
        chain.steps.append((run.start, len(run.parents), row))
        loads[chain.lane] += 1
        ending_at[entry := run.start + row] = chain
        if followers[entry] > 1 or entry in saved:
            chain.to_scratch = scratch[entry] = len(scratch) + 1
    return lanes, scratch


def _windows(
    lineage: Lineage, parents: NDArray[np.int32], width: int, states: int
) -> NDArray[np.int32]:
    """Where the inputs of each entry and its nearest ancestors are, the earliest first: n for the
    nth row of the pass, and -n for the nth line of the store's history. A last column is spare."""
    is_row = np.ones(len(parents), bool)
    is_row[list(lineage.replays)] = False
    source = is_row.cumsum()
    source[list(lineage.replays)] = (
        -1 - (states + 1) * (width - 1) - table([*lineage.replays.values()])
    )
    state = np.full(len(parents), states)
    state[list(lineage.resumes)] = list(lineage.resumes.values())
    before = np.where(parents < 0, -(state + 1) * (width - 1), parents)  # The end of a tail.

    windows, at = np.zeros((len(parents), width + 1), np.int32), np.arange(len(parents))
    for column in reversed(range(width)):
        entry = np.maximum(at, 0)
        windows[:, column] = np.where(at < 0, at, source[entry])
        at = np.where(at < 0, at + 1, before[entry])
    return windows
