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
    "qwen3-moe": ("Qwen3MoeConfig", _EXPERTS),
    "gptq": ("LlamaConfig", {}),
    "qwen3.5": ("Qwen3_5TextConfig", GATED_DELTA),
    "qwen3.5-multimodal": ("Qwen3_5TextConfig", GATED_DELTA),
    "qwen3-next": (
        "Qwen3NextConfig",
        {**GATED_DELTA, **_EXPERTS, "shared_expert_intermediate_size": 128},
    ),
    "lfm2": ("Lfm2Config", {"layer_types": ["conv", "full_attention"], "pad_token_id": None}),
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


def build(name, folder):
    """The folder to serve, and the one for transformers to load."""
    import transformers

    class_name, shape = SHAPES[name]
    tokenizer = thinking_tokenizer()
    config = tiny_config(tokenizer, getattr(transformers, class_name), **shape)
    if name == "qwen3.5-multimodal":
        vision = {"depth": 1, "hidden_size": 64, "num_heads": 2, "intermediate_size": 64}
        config = transformers.Qwen3_5Config(
            text_config=config.to_dict(), vision_config={**vision, "out_hidden_size": 128}
        )
        save(folder, tokenizer, config, transformers.Qwen3_5ForConditionalGeneration)
    elif name == "gptq":
        return _quantised(save(folder / "plain", tokenizer, config), folder / "gptq")
    else:
        save(folder, tokenizer, config)
    return folder, folder


def _quantised(plain, packed):
    """Rounds the linear layers to 4 bits in both folders, and packs them in the second."""
    import shutil

    import torch
    from safetensors.torch import load_file, save_file

    def pack(values):  # Eight values to an int32, along the first axis.
        shifts = 4 * torch.arange(8).view(1, 8, 1)
        return (values.long().unflatten(0, (-1, 8)) << shifts).sum(1).to(torch.int32)

    shutil.copytree(plain, packed)
    weights, scale, group = load_file(plain / "model.safetensors"), 2**-5, 64
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        steps = (tensors.pop(name).float() / scale).round().clamp(-8, 7)
        weights[name], (outputs, inputs) = (steps * scale).bfloat16(), steps.shape
        stem = name.removesuffix("weight")
        tensors[stem + "qweight"] = pack(steps.T + 8).contiguous()
        tensors[stem + "qzeros"] = pack(torch.full((outputs, inputs // group), 7)).T.contiguous()
        tensors[stem + "scales"] = torch.full((inputs // group, outputs), scale).bfloat16()
        tensors[stem + "g_idx"] = (torch.arange(inputs) // group).int()
    save_file(weights, plain / "model.safetensors")
    save_file(tensors, packed / "model.safetensors")
    config = json.loads((plain / "config.json").read_text())
    method = {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": group,
        "sym": True,
        "desc_act": False,
    }
    (packed / "config.json").write_text(json.dumps({**config, "quantization_config": method}))
    return packed, plain
