"""vLLM's recurrent layers over a tree. Each keeps its own projections, and gets our recurrence."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import silu, softplus

from scorer.engine.tree.messages import Stores
from scorer.engine.vllm.worker.recurrence import Inputs, Run, recur
from scorer.engine.vllm.worker.recurrent_store import RecurrentPlan, RecurrentStore


class RecurrentLayer:
    """A token's inputs are the channels of a short convolution, and then `extra` values."""

    kind: str
    method = "forward"  # The layer's method that `stand_in` replaces.
    stand_in: Callable[..., Any]  # Takes the plan, and then that method's arguments.

    def __init__(self, layer: Any, convolution: Any, extra: int, state: tuple[int, ...]) -> None:
        self.layer = layer
        # On some processors vLLM repacks the weight for its own kernel.
        weight = getattr(convolution, "_cpu_unpacked_conv_weight", convolution.weight)
        self._weight = weight.detach().flatten(1).T.float().contiguous()
        self._bias = 0 if convolution.bias is None else convolution.bias.detach().float()
        self.width, self._channels = self._weight.shape
        self._inputs, self._state = self._channels + extra, state

    def costs(self, dtype: Any) -> Stores:
        line = self._inputs * dtype.itemsize
        return Stores(0, (self.width - 1) * line + 4 * math.prod(self._state), line)

    def allocate(self, stores: Stores, like: Any) -> None:
        self._store = RecurrentStore(stores, self._inputs, self.width, self._state, like)

    def _mix(self, plan: RecurrentPlan, inputs: Any) -> Any:
        def step(run: Run, windows: Any, state: Any) -> Any:
            convolved = (windows[..., : self._channels] * self._weight).sum(1) + self._bias
            return self._after_convolution(
                run, convolved, windows[:, -1, self._channels :].float(), state
            )

        return self._store.run(plan, inputs, step)

    def _after_convolution(self, run: Run, convolved: Any, extra: Any, state: Any) -> Any:
        """The run's outputs, and a function for the state after any of its rows."""
        return convolved, lambda row: state


def _by_head(rows: Any, size: int, heads: int) -> Any:
    """[rows, groups * size] -> [heads, rows, size], each group repeated for its heads."""
    groups = rows.unflatten(1, (-1, size)).transpose(0, 1)
    return groups.repeat_interleave(heads // len(groups), dim=0)


class GatedDelta(RecurrentLayer):
    kind = "gated delta"

    def __init__(self, layer: Any) -> None:
        state = (layer.num_v_heads, layer.head_k_dim, layer.head_v_dim)
        super().__init__(layer, layer.conv1d, 2 * layer.num_v_heads, state)

    def stand_in(self, plan: RecurrentPlan, hidden_states: Any) -> Any:
        layer = self.layer
        qkvz, ba = layer.in_proj_qkvz(hidden_states)[0], layer.in_proj_ba(hidden_states)[0]
        if layer.gqa_interleaved_layout:  # Qwen3-Next.
            query, key, value, gate, b, a = layer.fix_query_key_value_ordering(qkvz, ba)
            inputs = [part.flatten(1) for part in (query, key, value, b, a)]
        else:
            inputs, gate = [qkvz[:, : self._channels], ba], qkvz[:, self._channels :]
        mixed = self._mix(plan, torch.cat(inputs, dim=1))
        return layer._output_projection(mixed, gate.reshape(mixed.shape))

    def _after_convolution(self, run: Run, convolved: Any, extra: Any, state: Any) -> Any:
        layer, (heads, key_size, value_size) = self.layer, self._state
        query, key, value = silu(convolved).split([layer.key_dim] * 2 + [layer.value_dim], dim=1)
        query, key = (_unit(_by_head(each, key_size, heads)) for each in (query, key))
        b, a = extra.chunk(2, dim=1)
        log_decay = -layer.A_log.float().exp() * softplus(a + layer.dt_bias)
        value = _by_head(value, value_size, heads)
        inputs = Inputs(query * key_size**-0.5, key, value, log_decay.T, b.sigmoid().T)
        output, state_after = recur(run, inputs, state)
        return output.transpose(0, 1), state_after


def _unit(vectors: Any) -> Any:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


class Mamba2(RecurrentLayer):
    kind = "Mamba2"
    method = "conv_ssm_forward"

    def __init__(self, layer: Any) -> None:
        state = (layer.num_heads, layer.ssm_state_size, layer.head_dim)
        super().__init__(layer, layer.conv1d, layer.num_heads, state)

    def stand_in(self, plan: RecurrentPlan, projected_states: Any, output: Any) -> None:
        output.copy_(self._mix(plan, projected_states[:, self.layer.intermediate_size :]))

    def _after_convolution(self, run: Run, convolved: Any, extra: Any, state: Any) -> Any:
        layer, (heads, key_size, value_size) = self.layer, self._state
        value, key, query = layer.split_hidden_states_B_C_fn(silu(convolved))
        query, key = (_by_head(each, key_size, heads) for each in (query, key))
        value, step = _by_head(value, value_size, heads), softplus(extra + layer.dt_bias).T
        inputs = Inputs(query, key, value * step[..., None], step * layer.A[:, None])
        output, state_after = recur(run, inputs, state)
        return (output + value * layer.D[:, None, None]).transpose(0, 1).flatten(1), state_after


class ShortConvolution(RecurrentLayer):
    kind = "short convolution"

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, layer.conv, 0, (0,))

    def stand_in(self, plan: RecurrentPlan, hidden_states: Any, output: Any) -> None:
        before, after, value = self.layer.in_proj(hidden_states)[0].chunk(3, dim=-1)
        output.copy_(self.layer.out_proj(after * self._mix(plan, before * value))[0])
