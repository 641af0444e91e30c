"""Quicker stand-ins for two layers that vLLM runs as several torch calls on a CPU."""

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
            forwards[module] = _silu_and_mul
        elif type(module) is RMSNorm and module.variance_size_override is None:
            forwards[module] = partial(_rms_norm, module)
    return forwards


def _silu_and_mul(both: Any) -> Any:
    gate, value = both.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate).mul_(value)


def _rms_norm(module: Any, hidden: Any, residual: Any = None) -> Any:
    if residual is None:
        return module.forward_native(hidden)
    # vLLM builds this kernel for the CPU too, but only calls it on GPUs. It works in place.
    torch.ops._C.fused_add_rms_norm(hidden, residual, module.weight, module.variance_epsilon)
    return hidden, residual
