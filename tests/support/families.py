"""A tiny random checkpoint of each family of models, for each kind of layer."""

import json

from tests.support.tiny_models import GATED_DELTA, save, thinking_tokenizer, tiny_config

_WINDOWED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
# The name of the configuration's class in transformers, and what sets the family apart.
SHAPES = {
    "qwen2": ("Qwen2Config", {}),
    "mistral": ("MistralConfig", {"sliding_window": 24}),
    "gemma2": (
        "Gemma2Config",
        {**_WINDOWED, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 32},
    ),
    "gemma3": ("Gemma3TextConfig", {**_WINDOWED, "query_pre_attn_scalar": 32}),
    "gemma4": (  # Two head sizes, and layers that share an earlier one's keys and values.
        "Gemma4TextConfig",
        {
            "sliding_window": 24,
            "layer_types": _WINDOWED["layer_types"] * 2,
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "global_head_dim": 64,
            "hidden_size_per_layer_input": 0,
            "initializer_range": 0.02,
        },
    ),
    "phi3": ("Phi3Config", {"sliding_window": 400, "pad_token_id": None}),
    "bloom": ("BloomConfig", {"hidden_size": 128, "n_head": 4, "n_layer": 2}),  # ALiBi.
    "smollm3": ("SmolLM3Config", {"pad_token_id": None}),  # By vLLM's Transformers back end.
    "exaone4": ("Exaone4Config", _WINDOWED),  # Its norms come after its layers.
    "qwen3-moe": ("Qwen3MoeConfig", _EXPERTS),
    "gptq": ("LlamaConfig", {}),
    "awq": ("LlamaConfig", {}),
    "qwen3.5": ("Qwen3_5TextConfig", GATED_DELTA),
    "qwen3.5-multimodal": ("Qwen3_5TextConfig", GATED_DELTA),
    "qwen3-next": (
        "Qwen3NextConfig",
        {**GATED_DELTA, **_EXPERTS, "shared_expert_intermediate_size": 128},
    ),
    "lfm2": (
        "Lfm2Config",
        {
            "layer_types": ["conv", "full_attention"],
            "pad_token_id": None,
            "conv_dim": 128,
            "block_dim": 128,
        },
    ),
    "granite-mamba2": (
        "GraniteMoeHybridConfig",
        {
            "layer_types": ["mamba", "attention"],
            "num_local_experts": 0,
            "shared_intermediate_size": 256,
            "mamba_n_heads": 4,
            "mamba_d_state": 32,
            "mamba_chunk_size": 64,
        },
    ),
}


def build(name, folder, tokenizer=None):
    """The folder to serve, and the one for transformers to load."""
    import transformers

    class_name, shape = SHAPES[name]
    tokenizer = tokenizer or thinking_tokenizer()
    config = tiny_config(tokenizer, getattr(transformers, class_name), **shape)
    if name == "qwen3.5-multimodal":
        vision = {"depth": 1, "hidden_size": 64, "num_heads": 2, "intermediate_size": 64}
        config = transformers.Qwen3_5Config(
            text_config=config.to_dict(), vision_config={**vision, "out_hidden_size": 128}
        )
        save(folder, tokenizer, config, transformers.Qwen3_5ForConditionalGeneration)
    elif name in ("gptq", "awq"):
        return _quantised(save(folder / "plain", tokenizer, config), folder / name, name)
    else:
        save(folder, tokenizer, config)
    return folder, folder


def _quantised(plain, packed, method):
    """Rounds the linear layers to 4 bits in both folders, and packs them in the second."""
    import shutil

    import torch
    from safetensors.torch import load_file, save_file

    def pack(values, order=range(8)):  # Eight values to an int32, along the last axis.
        eights = values.long().unflatten(1, (-1, 8))[..., list(order)]
        return (eights << 4 * torch.arange(8)).sum(2).to(torch.int32)

    shutil.copytree(plain, packed)
    weights, group = load_file(plain / "model.safetensors"), 64
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weight, stem = tensors.pop(name).float().T, name.removesuffix("weight")
        groups = (len(weight) // group, weight.shape[1])
        scales = 2.0 ** torch.randint(-6, -4, groups)
        zeros = torch.randint(6, 10, groups) if method == "awq" else torch.full(groups, 8)
        scale, zero = (each.repeat_interleave(group, 0) for each in (scales, zeros))
        steps = (weight / scale + zero).round().clamp(0, 15)
        weights[name] = ((steps - zero) * scale).T.contiguous().bfloat16()
        tensors[stem + "scales"] = scales.bfloat16()
        if method == "awq":
            order = (0, 2, 4, 6, 1, 3, 5, 7)
            tensors[stem + "qweight"], tensors[stem + "qzeros"] = (
                pack(steps, order),
                pack(zeros, order),
            )
        else:
            tensors[stem + "qweight"], tensors[stem + "qzeros"] = pack(steps.T).T, pack(zeros - 1)
            tensors[stem + "g_idx"] = (torch.arange(len(weight)) // group).int()
    save_file(weights, plain / "model.safetensors")
    save_file(
        {name: each.contiguous() for name, each in tensors.items()}, packed / "model.safetensors"
    )
    own = (
        {"zero_point": True, "version": "gemm"}
        if method == "awq"
        else {"sym": True, "desc_act": False}
    )
    config = json.loads((plain / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, "bits": 4, "group_size": group, **own}
    (packed / "config.json").write_text(json.dumps(config))
    return packed, plain
