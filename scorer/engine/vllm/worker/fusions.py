"""Finds vLLM's small layers that one of our kernels can do. vLLM leaves such fusing to its
compiler, which a pass skips."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.model_executor.layers.rotary_embedding import MRotaryEmbedding, RotaryEmbedding

from scorer.engine.forward.kernels import pointwise
from scorer.engine.forward.kernels.pointwise import ACTIVATIONS, NORMS, ROTATION
from scorer.engine.forward.model import Fusion


def find_fusions(model: Any) -> list[Fusion]:
    finders = {NORMS: _norm, ACTIVATIONS: _activation, ROTATION: _rotation}
    return [
        Fusion(kernel, module, forward)
        for module in model.modules()
        for kernel, find in finders.items()
        if (forward := find(module))
    ]


def _norm(module: Any) -> Callable[..., Any] | None:
    """By the exact class, since a subclass may do anything."""

    def norm(x: Any, residual: Any = None, offset: float = 0.0) -> Any:
        return pointwise.rms_norm(
            module.weight, module.variance_epsilon, x, residual, offset=offset
        )

    def gated(x: Any, z: Any = None) -> Any:
        activation: Any = module.activation.replace("swish", "silu")
        options = {"activation": activation, "gate_first": not module.norm_before_gate}
        return pointwise.rms_norm(module.weight, module.eps, x, gate=z, **options)

    def mamba2(x: Any, gate: Any) -> Any:
        epsilon = module.variance_epsilon
        return pointwise.rms_norm(module.weight, epsilon, x, gate=gate, gate_first=True)

    match type(module).__name__ if type(module).__module__.startswith("vllm.") else None:
        case "RMSNorm" if module.has_weight and not module.variance_size_override:
            return norm
        case "GemmaRMSNorm":
            return partial(norm, offset=1.0)
        case "RMSNormGated" if module.group_size is None:
            return gated
        case "Mixer2RMSNormGated" if module.use_rms_norm and module.n_groups == 1:
            return mamba2
    return None


def _activation(module: Any) -> Callable[..., Any] | None:
    match type(module).__name__:
        case "SiluAndMul":
            return partial(pointwise.activate_and_multiply, "silu")
        case "GeluAndMul" if module.approximate == "tanh":
            return partial(pointwise.activate_and_multiply, "gelu_tanh")
    return None


def _rotation(module: Any) -> Callable[..., Any] | None:
    """The scaled kinds differ only in their cache. So do several axes, while they all agree."""
    native = getattr(type(module), "forward_native", None)
    if native is not RotaryEmbedding.forward_native and type(module) is not MRotaryEmbedding:
        return None
    own = module.forward

    def forward(positions: Any, query: Any, key: Any = None) -> Any:
        if key is None:
            return own(positions, query, key)
        shape = module.cos_sin_cache, module.head_size, module.is_neox_style
        return pointwise.rotate(
            *shape, positions[0] if positions.ndim > 1 else positions, query, key
        )

    return forward
