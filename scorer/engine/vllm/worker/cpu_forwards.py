"""Fused forwards for small layers on a CPU. vLLM leaves that to its compiler, which a pass
skips."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm


def quicker_forwards(model: Any) -> dict[Any, Callable[..., Any]]:
    forwards: dict[Any, Callable[..., Any]] = {}
    for module in model.modules():
        if type(module) is SiluAndMul:
            forwards[module] = silu_and_mul
        elif type(module) is RMSNorm and module.has_weight and not module.variance_size_override:
            forwards[module] = quicker_norm(module)
    return forwards


def silu_and_mul(both: Any) -> Any:
    gate, value = both.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate).mul_(value)


def quicker_norm(module: Any) -> Callable[..., Any]:
    weight, epsilon = module.weight.data, module.variance_epsilon
    if weight.dtype != torch.float32:
        return partial(_norm_in_float32, weight.float(), epsilon)
    kernel = torch.ops._C.fused_add_rms_norm.default

    def norm(hidden: Any, residual: Any = None) -> Any:
        if residual is None or not hidden.dtype == residual.dtype == weight.dtype:
            return module.forward_native(hidden, residual)
        kernel(hidden, residual, weight, epsilon)  # In place.
        return hidden, residual

    return norm


def _norm_in_float32(weight: Any, epsilon: float, hidden: Any, residual: Any = None) -> Any:
    """The residual stream stays in float32. Rounding it at every layer would double the drift."""
    if residual is None:
        return torch.rms_norm(hidden.float(), weight.shape, weight, epsilon).to(hidden.dtype)
    wide, residual = hidden.to(torch.float32, copy=True), residual.float()
    torch.ops._C.fused_add_rms_norm.default(wide, residual, weight, epsilon)
    return wide.to(hidden.dtype), residual
