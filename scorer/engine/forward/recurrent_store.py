"""One recurrent layer's stored states and journal, and a pass over them."""

from collections.abc import Callable
from typing import Any

import torch

from scorer.engine.forward.recurrence import Run, plan_runs
from scorer.engine.tree.messages import Lineage, Stores

# (run, [rows, width, inputs] of each row and its nearest ancestors, state before the run)
# -> the rows' outputs, and a function for the state after any of them
Step = Callable[[Run, Any, Any], tuple[Any, Callable[[int], Any]]]


class RecurrentPlan:
    """A pass's lineage as runs and tensors, built once and used by every recurrent layer."""

    def __init__(self, lineage: Lineage, width: int, device: Any) -> None:
        def tensor(values: Any) -> Any:
            return torch.tensor(list(values), dtype=torch.int64, device=device)

        self.runs = plan_runs(lineage, width, device)
        self.saves = lineage.saves
        self.size = len(lineage.parents)
        self.rows = tensor(entry for entry in range(self.size) if entry not in lineage.replays)
        self.replayed, self.replayed_lines = map(
            tensor, (lineage.replays, lineage.replays.values())
        )
        self.recorded_lines, self.recorded = map(
            tensor, (lineage.records, lineage.records.values())
        )


class RecurrentStore:
    """A state is the recurrence's matrix, and the inputs of the last tokens, which the
    convolution of the next ones will look back at."""

    def __init__(
        self, stores: Stores, inputs: int, width: int, state: tuple[int, ...], like: Any
    ) -> None:
        # The last state stays zero: it is the one before a text's first token.
        self.states = like.new_zeros(stores.states + 1, *state, dtype=torch.float32)
        # Tails and then the journal, so that a kernel finds any earlier token by one number.
        self.history = like.new_zeros((stores.states + 1) * (width - 1) + stores.lines, inputs)
        tails, self.journal = self.history.split([len(self.history) - stores.lines, stores.lines])
        self._tails = tails.view(stores.states + 1, width - 1, inputs)

    def run(self, plan: RecurrentPlan, inputs: Any, step: Step) -> Any:
        """`inputs` and the result have one row for each row of the pass."""
        entries = inputs
        if len(plan.replayed):
            entries = inputs.new_empty(plan.size, inputs.shape[1])
            entries[plan.rows], entries[plan.replayed] = inputs, self.journal[plan.replayed_lines]
        kept: dict[int, tuple[Any, Any]] = {}
        outputs = []
        for run in plan.runs:
            place = -1 if run.after_state is None else run.after_state
            tail, state = kept.get(run.after_entry) or (self._tails[place], self.states[place])
            windows = torch.cat((tail, entries[run.entries]))[run.window]
            output, state_after = step(run, windows, state)
            outputs.append(output.to(inputs.dtype))
            for row in run.kept:
                kept[run.start + row] = windows[row, 1:].clone(), state_after(row)
        # Only now, since a place may be read and given to another slot in the same pass.
        for place, entry in plan.saves.items():
            self._tails[place], self.states[place] = kept[entry]
        self.journal[plan.recorded_lines] = entries[plan.recorded]
        return torch.cat(outputs)[plan.rows]
