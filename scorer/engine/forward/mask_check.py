"""A pass without the model, which reports what each row could see.

Each token id gets a channel of its own, and every row takes the plain mean of all that it sees.
That goes through the real masks, kernels and stores, and rounding cannot hide a wrong answer.
"""

from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import one_hot

from scorer.engine.forward.attention import Weighting
from scorer.engine.forward.layers import AttentionLayer, PlainPlan
from scorer.engine.forward.recurrence import Inputs, Run, recur
from scorer.engine.forward.recurrent_store import RecurrentPlan, RecurrentStore
from scorer.engine.forward.runner import TreeRunner
from scorer.engine.tree.messages import MASK_CHECK_CONVOLUTION, Pass, PassResult, RowResult

_CHANNELS = 32


class MaskCheck:
    """It writes to the runner's slots, so only use it before the first real pass."""

    def __init__(self, runner: TreeRunner) -> None:
        self._runner = runner
        state = (1, 1, _CHANNELS)
        self._recurrent = RecurrentStore(
            runner.stores, _CHANNELS, MASK_CHECK_CONVOLUTION, state, runner.model.like.float()
        )

    def through_attention(self, batch: Pass, window: int | None) -> PassResult:
        runner, like = self._runner, self._runner.model.like
        layers = (each.layer for each in runner.model.mixers)
        real = next(e for e in layers if isinstance(e, AttentionLayer) and e.window == window)
        layer = replace(real, weighting=Weighting(1.0), shares=None)
        layer.store = real.store
        value = self._marks(batch, layer.value_size).to(like).repeat(1, layer.kv_heads)
        query, key = (
            like.new_zeros(len(value), n * layer.key_size) for n in (real.heads, real.kv_heads)
        )
        if kernel := runner.forward.kernels.get(real):
            seen = kernel(layer, runner.upload(kernel.tables(batch)), query, key, value)
        else:
            seen = layer.plain(PlainPlan(batch, like), query, key, value)
        # A head's shares add up to 1, so one that is wrong has too much of some token.
        return _result(batch, seen.view(len(value), layer.heads, -1).amax(1))

    def through_recurrence(self, batch: Pass) -> PassResult:
        """What the state has summed up, and on top of that what the convolution sees."""

        def step(run: Run, windows: Any, state: Any) -> Any:
            ones = windows.new_ones(1, len(windows), 1)
            inputs = Inputs(ones, ones, windows[None, :, -1], 0 * ones[..., 0])
            summed, state_after = recur(run, inputs, state)
            return summed[0] + windows.sum(1), state_after

        assert batch.lineage is not None
        plan = RecurrentPlan(batch.lineage, MASK_CHECK_CONVOLUTION, self._runner.model.like.device)
        counts = self._recurrent.run(plan, self._marks(batch, _CHANNELS).float(), step)
        return _result(batch, counts / counts.sum(1, keepdim=True))

    def _marks(self, batch: Pass, channels: int) -> Any:
        return one_hot(torch.tensor(batch.tokens, device=self._runner.model.like.device), channels)


def _result(batch: Pass, shares: Any) -> PassResult:
    rows = shares.float().cpu()
    return PassResult([RowResult(rows[r.row, r.ids].tolist(), (0, 0.0), []) for r in batch.reads])
