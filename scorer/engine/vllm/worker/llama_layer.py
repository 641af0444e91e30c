"""The commonest decoder layer, with a few lines of Python in place of vLLM's dozens of calls.

On a CPU each product pushes the interpreter out of the cache, so that those calls take a twentieth
of a small pass. The weights and kernels stay vLLM's. Any other kind of layer runs its own code.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from scorer.engine.vllm.worker.cpu_forwards import quicker_norm, silu_and_mul

# By the exact class, since a subclass may do anything.
_SAME_SHAPE = ("LlamaDecoderLayer", "Qwen2DecoderLayer")


class LlamaLayer:
    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        self._sizes = [attention.q_size, attention.kv_size, attention.kv_size]
        self._attention = attention.attn
        self._qkv, self._out, self._gate_up, self._down = map(_product, _linear_layers(layer))
        self._first_norm = quicker_norm(layer.input_layernorm)
        self._second_norm = quicker_norm(layer.post_attention_layernorm)
        rotary, self._rotate = attention.rotary_emb, torch.ops._C.rotary_embedding.default
        self._rotation = rotary.head_size, rotary.cos_sin_cache, rotary.is_neox_style

    @staticmethod
    def fits(layer: Any) -> bool:
        if type(layer).__name__ not in _SAME_SHAPE or getattr(layer.self_attn, "qk_norm", False):
            return False
        rotation = getattr(type(layer.self_attn.rotary_emb), "forward_cpu", None)
        return rotation is RotaryEmbedding.forward_cpu and all(
            type(each.quant_method) is UnquantizedLinearMethod
            and inspect.isfunction(getattr(each, "cpu_linear", None))
            for each in _linear_layers(layer)
        )

    def forward(self, positions: Any, hidden: Any, residual: Any) -> tuple[Any, Any]:
        if residual is None:
            hidden, residual = self._first_norm(hidden), hidden
        else:
            hidden, residual = self._first_norm(hidden, residual)
        query, key, value = self._qkv(hidden).split_with_sizes(self._sizes, -1)
        self._rotate(positions, query, key, *self._rotation)
        hidden = self._out(self._attention.forward(query, key, value))
        hidden, residual = self._second_norm(hidden, residual)
        return self._down(silu_and_mul(self._gate_up(hidden))), residual


def _linear_layers(layer: Any) -> tuple[Any, ...]:
    attention, mlp = layer.self_attn, layer.mlp
    return attention.qkv_proj, attention.o_proj, mlp.gate_up_proj, mlp.down_proj


def _product(linear: Any) -> Callable[[Any], Any]:
    """Straight to oneDNN, where vLLM has packed the weights for it."""
    bias = linear.bias
    if (packed := inspect.getclosurevars(linear.cpu_linear).nonlocals.get("handler")) is None:
        return partial(linear.cpu_linear, weight=linear.weight, bias=bias)
    multiply, handle, width = torch.ops._C.onednn_mm.default, packed.handler_tensor, packed.n

    def product(rows: Any) -> Any:
        output = rows.new_empty(rows.shape[0], width)
        multiply(output, rows, bias, handle)
        return output

    return product
