"""Finds vLLM's layers that look at other tokens. Each keeps its projections, but we mix."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from scorer.engine.forward.attention import Weighting
from scorer.engine.forward.layers import AttentionLayer, GatedDelta, Mamba2, ShortConvolution
from scorer.engine.forward.model import Mixer

Mix = Callable[..., Any]


def _attention(module: Any) -> Mixer:
    if module.attn_type != "decoder" or module.use_alibi_sqrt:
        raise TypeError(f"it has no tree form of the kind of attention in {module.layer_name}")
    # A composite back end keeps these only in its parts.
    parts = module.impl.get_impl_variants()
    cap, slopes, sinks = (
        next((value for part in parts if (value := getattr(part, name, None)) is not None), None)
        for name in ("logits_soft_cap", "alibi_slopes", "sinks")
    )
    if slopes is not None:  # Some back ends keep them on the host.
        slopes = torch.as_tensor(slopes, dtype=torch.float32, device=module._k_scale.device)
    layer = AttentionLayer(
        module.num_heads,
        module.num_kv_heads,
        module.head_size,
        module.head_size_v,
        module.sliding_window,
        Weighting(parts[0].scale, cap, slopes, sinks),
    )

    def forward(mix: Mix, query: Any, key: Any, value: Any, output_shape: Any = None) -> Any:
        output = mix(query, key, value)
        return output if output_shape is None else output.view(-1, output_shape[-1])

    return Mixer(layer, module, "forward", forward)


def _convolution(module: Any) -> tuple[Any, Any]:
    # On some processors vLLM repacks the weight for its own kernel.
    weight = getattr(module, "_cpu_unpacked_conv_weight", module.weight)
    weight = weight.detach().flatten(1).T.float().contiguous()
    return weight, weight[0] * 0 if module.bias is None else module.bias.detach().float()


def _gated_delta(module: Any) -> Mixer:
    layer = GatedDelta(
        *_convolution(module.conv1d),
        module.num_k_heads,
        module.num_v_heads,
        module.head_k_dim,
        module.head_v_dim,
        rate=-module.A_log.detach().float().exp(),
        step_bias=module.dt_bias.detach().float(),
    )

    def forward(mix: Mix, hidden_states: Any) -> Any:
        qkvz, ba = module.in_proj_qkvz(hidden_states)[0], module.in_proj_ba(hidden_states)[0]
        if module.gqa_interleaved_layout:  # Qwen3-Next.
            *parts, gate, b, a = module.fix_query_key_value_ordering(qkvz, ba)
            qkv, ba = torch.cat([part.flatten(1) for part in parts], 1), torch.cat((b, a), 1)
        else:
            qkv, gate = qkvz.tensor_split([len(layer.bias)], dim=1)
        mixed = mix(qkv, ba)
        return module._output_projection(mixed, gate.reshape(mixed.shape))

    return Mixer(layer, module, "forward", forward)


def _mamba2(module: Any) -> Mixer:
    layer = Mamba2(
        *_convolution(module.conv1d),
        module.n_groups,
        module.num_heads,
        module.ssm_state_size,
        module.head_dim,
        rate=module.A.detach().float(),
        step_bias=module.dt_bias.detach().float(),
        skip=module.D.detach(),
    )

    def forward(mix: Mix, projected_states: Any, output: Any) -> None:
        output.copy_(mix(projected_states[:, module.intermediate_size :]))

    return Mixer(layer, module, "conv_ssm_forward", forward)


def _short_convolution(module: Any) -> Mixer:
    def forward(mix: Mix, hidden_states: Any, output: Any) -> None:
        before, after, value = module.in_proj(hidden_states)[0].chunk(3, dim=-1)
        output.copy_(module.out_proj(after * mix(before * value))[0])

    return Mixer(ShortConvolution(*_convolution(module.conv)), module, "forward", forward)


# By the exact class, since a subclass may do anything. Names, so that a model imports only its own.
_MIXERS: dict[str, Callable[[Any], Mixer]] = {
    "Attention": _attention,
    "QwenGatedDeltaNetAttention": _gated_delta,
    "MambaMixer2": _mamba2,
    "ShortConv": _short_convolution,
}


def find_mixers(config: Any) -> list[Mixer]:
    """vLLM keeps a register of the layers that have a cache. None of them may be passed over."""
    found: dict[str, Any] = {}
    for name, module in config.compilation_config.static_forward_context.items():
        if isinstance(module, AttentionLayerBase):
            if (kind := type(module).__name__) not in _MIXERS:
                raise TypeError(f"it has no tree form of {kind} layers, such as {name}")
            found[name] = _MIXERS[kind](module)
            if shared := getattr(module, "kv_sharing_target_layer_name", None):
                found[name].layer.shares = found[shared].layer
    return sorted(found.values(), key=lambda each: not isinstance(each.layer, AttentionLayer))


class NoMetadata(dict[str, Any]):
    """Given to vLLM in place of its attention metadata. Without any, a layer that kept its own
    code would return zeros and no error; with this it fails, and is named."""

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise RuntimeError(f"{name} ran vLLM's own code, which knows nothing of trees")
