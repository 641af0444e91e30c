"""Fused stand-ins for small layers. vLLM leaves that to its compiler, which a pass skips."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding


def quicker_forwards(model: Any, device_type: str) -> dict[Any, Callable[..., Any]]:
    forwards: dict[Any, Callable[..., Any]] = {}
    for module in model.modules() if device_type in ("cpu", "cuda") else ():
        if type(module) is SiluAndMul:
            forwards[module] = _silu_and_mul
        elif type(module) is RMSNorm and module.has_weight and not module.variance_size_override:
            # In half precision, the CPU's kernel adds about a third to the logprobs' error.
            if device_type == "cuda" or module.weight.dtype == torch.float32:
                forwards[module] = partial(_rms_norm, module)
        elif type(module) is RotaryEmbedding and device_type == "cuda":
            forwards[module] = module.forward_cuda  # A CPU already has its kernel.
    return forwards


def _silu_and_mul(both: Any) -> Any:
    gate, value = both.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate).mul_(value)


def _rms_norm(module: Any, hidden: Any, residual: Any = None) -> Any:
    if residual is None or not hidden.dtype == residual.dtype == module.weight.dtype:
        return module.forward_native(hidden, residual)
    # vLLM builds this kernel for the CPU too. It works in place.
    torch.ops._C.fused_add_rms_norm(hidden, residual, module.weight, module.variance_epsilon)
    return hidden, residual
