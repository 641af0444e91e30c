"""The layers that look at other tokens: their shapes, their stores, and their plain forms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch.nn.functional import silu, softplus

from scorer.engine.forward.attention import SpanAttention, Weighting, attend, store_rows
from scorer.engine.forward.recurrence import Inputs, Run, recur
from scorer.engine.forward.recurrent_store import RecurrentPlan, RecurrentStore
from scorer.engine.tree.messages import Pass, Stores


class PlainPlan:
    """A pass's masks and runs. Each is built when a layer first asks, and then serves them all."""

    def __init__(self, batch: Pass, like: Any) -> None:
        self._batch, self._device = batch, like.device
        self.masks = cache(partial(_masks, batch, like))
        self.runs = cache(partial(_runs, batch, like))

    @cached_property
    def slots(self) -> Any:
        slots = [slot for span in self._batch.spans for slot in span.row_slots]
        return torch.tensor(slots, device=self._device)


def _masks(batch: Pass, like: Any, window: int | None) -> list[SpanAttention]:
    return [SpanAttention(s, window, like.device, like.dtype, like.is_cpu) for s in batch.spans]


def _runs(batch: Pass, like: Any, width: int) -> RecurrentPlan:
    assert batch.lineage is not None
    return RecurrentPlan(batch.lineage, width, like.device)


@dataclass(eq=False)
class AttentionLayer:
    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    window: int | None
    weighting: Weighting
    shares: "AttentionLayer | None" = None  # An earlier layer whose keys and values it reads.

    @property
    def kind(self) -> str:
        return f"attention with a window of {self.window:,}" if self.window else "attention"

    def costs(self, dtype: Any) -> Stores:
        slot = self.kv_heads * (self.key_size + self.value_size) * dtype.itemsize
        return Stores(0 if self.shares else slot)

    def allocate(self, stores: Stores, like: Any) -> None:
        # The last slot is for the rows that pad a pass.
        shape = stores.slots + 1, self.kv_heads, self.key_size + self.value_size
        self.store: Any = self.shares.store if self.shares else like.new_zeros(shape)

    def plain(self, plan: PlainPlan, query: Any, key: Any, value: Any) -> Any:
        """Each of the three, and the result, has a row's heads side by side."""
        if not self.shares:
            store_rows(self.store, plan.slots, key, value)
        by_head = query.reshape(plan.slots.shape[0], self.heads, -1)
        return attend(plan.masks(self.window), by_head, self.store, self.weighting)


@dataclass(eq=False)
class ShortConvolution:
    """A token's inputs are the channels of a convolution, and then `extra` values, which the
    subclasses' recurrences need."""

    weight: Any  # float32 [width, channels]
    bias: Any  # float32 [channels]

    kind = "short convolution"

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (0,)

    @property
    def extra(self) -> int:
        return 0

    def costs(self, dtype: Any) -> Stores:
        width, channels = self.weight.shape
        line = (channels + self.extra) * dtype.itemsize
        return Stores(0, (width - 1) * line + 4 * math.prod(self.state_shape), line)

    def allocate(self, stores: Stores, like: Any) -> None:
        width, channels = self.weight.shape
        self.store = RecurrentStore(stores, channels + self.extra, width, self.state_shape, like)

    def plain(self, plan: PlainPlan, *inputs: Any) -> Any:
        """Side by side, the `inputs` are each row's channels and extra values."""
        width, channels = self.weight.shape

        def step(run: Run, windows: Any, state: Any) -> Any:
            convolved = (windows[..., :channels] * self.weight).sum(1) + self.bias
            return self._recur(run, convolved, windows[:, -1, channels:].float(), state)

        joined = torch.cat(inputs, dim=1) if len(inputs) > 1 else inputs[0]
        return self.store.run(plan.runs(width), joined, step)

    def _recur(
        self, run: Run, convolved: Any, extra: Any, state: Any
    ) -> tuple[Any, Callable[[int], Any]]:
        """The run's outputs, and a function for the state after any of its rows."""
        return convolved, lambda row: state


@dataclass(eq=False)
class _Recurrence(ShortConvolution):
    key_heads: int  # Each serves a group of heads.
    heads: int
    key_size: int
    value_size: int
    rate: Any  # float32 [heads]: the log decay for a step of 1.
    step_bias: Any  # float32 [heads]

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.heads, self.key_size, self.value_size

    def _by_head(self, rows: Any, size: int) -> Any:
        """[rows, groups * size] -> [heads, rows, size], each group repeated for its heads."""
        groups = rows.unflatten(1, (-1, size)).transpose(0, 1)
        return groups.repeat_interleave(self.heads // len(groups), dim=0)


@dataclass(eq=False)
class GatedDelta(_Recurrence):
    """The channels are queries, keys and values. The extras are each head's beta, and its step."""

    kind = "gated delta"

    @property
    def extra(self) -> int:
        return 2 * self.heads

    def _recur(self, run: Run, convolved: Any, extra: Any, state: Any) -> Any:
        keys = self.key_heads * self.key_size
        query, key, value = silu(convolved).tensor_split([keys, 2 * keys], dim=1)
        query, key = (_unit(self._by_head(each, self.key_size)) for each in (query, key))
        beta, step = extra.chunk(2, dim=1)
        log_decay = self.rate * softplus(step + self.step_bias)
        value = self._by_head(value, self.value_size)
        inputs = Inputs(query * self.key_size**-0.5, key, value, log_decay.T, beta.sigmoid().T)
        output, state_after = recur(run, inputs, state)
        return output.transpose(0, 1), state_after


def _unit(vectors: Any) -> Any:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


@dataclass(eq=False)
class Mamba2(_Recurrence):
    """The channels are values, keys and queries. The extras are each head's step."""

    skip: Any  # [heads]: how much of a token's own value goes straight to its output.

    kind = "Mamba2"

    @property
    def extra(self) -> int:
        return self.heads

    def _recur(self, run: Run, convolved: Any, extra: Any, state: Any) -> Any:
        sizes = [self.heads * self.value_size, *[self.key_heads * self.key_size] * 2]
        value, key, query = silu(convolved).split(sizes, dim=1)
        query, key = (self._by_head(each, self.key_size) for each in (query, key))
        value, step = self._by_head(value, self.value_size), softplus(extra + self.step_bias).T
        inputs = Inputs(query, key, value * step[..., None], step * self.rate[:, None])
        output, state_after = recur(run, inputs, state)
        return (output + value * self.skip[:, None, None]).transpose(0, 1).flatten(1), state_after


Layer = AttentionLayer | ShortConvolution
