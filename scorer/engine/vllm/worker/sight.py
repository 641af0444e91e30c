"""A pass without the model, which reports what each row could see.

Each token id gets a channel of its own, and every row takes the plain mean of all that it sees.
That goes through the real masks, kernels and stores, and rounding cannot hide a wrong answer.
"""

from typing import Any

import torch
from torch.nn.functional import one_hot

from scorer.engine.tree.messages import SIGHT_CONVOLUTION, Pass, PassResult, RowResult
from scorer.engine.vllm.worker.attention import Weighting, attend, store_rows
from scorer.engine.vllm.worker.recurrence import Inputs, Run, recur
from scorer.engine.vllm.worker.recurrent_store import RecurrentPlan, RecurrentStore
from scorer.engine.vllm.worker.runner import TreeRunner

_CHANNELS = 32


class Sight:
    """It writes to the runner's slots, so only use it before the first real pass."""

    def __init__(self, runner: TreeRunner) -> None:
        self._runner = runner
        state = (1, 1, _CHANNELS)
        self._recurrent = RecurrentStore(
            runner.stores, _CHANNELS, SIGHT_CONVOLUTION, state, runner.like.float()
        )

    def through_attention(self, batch: Pass, window: int | None) -> PassResult:
        runner = self._runner
        layer = next(each.owner for each in runner.attention if each.window == window)
        heads, size = layer.layer.num_kv_heads, layer.layer.head_size
        value = self._marks(batch, layer.layer.head_size_v).to(runner.like).repeat(1, heads)
        blank = value.new_zeros(len(value), heads, size)
        store_rows(layer.store, runner.row_slots(batch), blank, value)
        return _result(
            batch, attend(runner.masks(batch, window), blank, layer.store, Weighting(1.0))
        )

    def through_recurrence(self, batch: Pass) -> PassResult:
        """What the state has summed up, and on top of that what the convolution sees."""

        def step(run: Run, windows: Any, state: Any) -> Any:
            ones = windows.new_ones(1, len(windows), 1)
            inputs = Inputs(ones, ones, windows[None, :, -1], 0 * ones[..., 0])
            summed, state_after = recur(run, inputs, state)
            return summed[0] + windows.sum(1), state_after

        assert batch.lineage is not None
        plan = RecurrentPlan(batch.lineage, SIGHT_CONVOLUTION, self._runner.like.device)
        counts = self._recurrent.run(plan, self._marks(batch, _CHANNELS).float(), step)
        return _result(batch, counts / counts.sum(1, keepdim=True))

    def _marks(self, batch: Pass, channels: int) -> Any:
        return one_hot(torch.tensor(batch.tokens, device=self._runner.like.device), channels)


def _result(batch: Pass, shares: Any) -> PassResult:
    rows = shares.float().cpu()
    return PassResult([RowResult(rows[r.row, r.ids].tolist(), (0, 0.0), []) for r in batch.reads])
