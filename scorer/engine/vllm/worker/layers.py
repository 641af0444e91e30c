"""Finds the layers of a model that look at other tokens, and a stand-in for each, by its kind."""

from collections.abc import Callable
from typing import Any

from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from scorer.engine.tree.messages import Stores
from scorer.engine.vllm.worker.attention import SpanAttention, Weighting, attend, store_rows
from scorer.engine.vllm.worker.recurrent_layers import (
    GatedDelta,
    Mamba2,
    RecurrentLayer,
    ShortConvolution,
)


class AttentionLayer:
    method = "forward"

    def __init__(self, layer: Any) -> None:
        if layer.attn_type != "decoder" or layer.use_alibi_sqrt:
            raise TypeError(f"it has no stand-in for the kind of attention in {layer.layer_name}")
        self.layer = layer
        self.window: int | None = layer.sliding_window
        self.kind = f"attention with a window of {self.window:,}" if self.window else "attention"
        options = (getattr(layer.impl, name, None) for name in _WEIGHTING_OPTIONS)
        self._weighting = Weighting(layer.impl.scale, *options)
        self._slot = (layer.num_kv_heads, layer.head_size + layer.head_size_v)
        self.owner = self  # Whose keys and values it reads: some layers share an earlier one's.

    def costs(self, dtype: Any) -> Stores:
        return Stores(self._slot[0] * self._slot[1] * dtype.itemsize if self.owner is self else 0)

    def allocate(self, stores: Stores, like: Any) -> None:
        if self.owner is self:
            self.store = like.new_zeros(stores.slots, *self._slot)

    def stand_in(
        self,
        spans: list[SpanAttention],
        slots: Any,
        query: Any,
        key: Any,
        value: Any,
        output_shape: Any = None,
    ) -> Any:
        if self.owner is self:
            store_rows(self.store, slots, key, value)
        by_head = query.reshape(slots.shape[0], self.layer.num_heads, -1)
        output = attend(spans, by_head, self.owner.store, self._weighting)
        return output if output_shape is None else output.view(-1, output_shape[-1])


_WEIGHTING_OPTIONS = ("logits_soft_cap", "alibi_slopes", "sinks")
# By the exact class, since a subclass may do anything. Names, so that a model imports only its own.
_STAND_INS: dict[str, Callable[[Any], AttentionLayer | RecurrentLayer]] = {
    "Attention": AttentionLayer,
    "QwenGatedDeltaNetAttention": GatedDelta,
    "MambaMixer2": Mamba2,
    "ShortConv": ShortConvolution,
}


def stand_ins(config: Any) -> tuple[list[AttentionLayer], list[RecurrentLayer]]:
    """vLLM keeps a register of the layers that have a cache. None of them may be passed over."""
    found = {}
    for name, layer in config.compilation_config.static_forward_context.items():
        if isinstance(layer, AttentionLayerBase):
            if (kind := type(layer).__name__) not in _STAND_INS:
                raise TypeError(f"it has no stand-in for {kind} layers, such as {name}")
            found[name] = _STAND_INS[kind](layer)
    attention = {name: each for name, each in found.items() if isinstance(each, AttentionLayer)}
    for each in attention.values():
        if shared := each.layer.kv_sharing_target_layer_name:
            each.owner = attention[shared].owner
    return [*attention.values()], [e for e in found.values() if isinstance(e, RecurrentLayer)]


class NoMetadata(dict[str, Any]):
    """Given to vLLM in place of its attention metadata. Without any, a layer that kept its own
    code would return zeros and no error; with this it fails, and is named."""

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise RuntimeError(f"{name} ran vLLM's own code, which knows nothing of trees")
