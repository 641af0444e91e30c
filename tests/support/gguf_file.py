"""A Llama checkpoint as a float32 GGUF. conda-forge's llama.cpp comes without its converter."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def write_gguf(model, path, change=lambda name, weights: weights):
    """`change` may alter each tensor, to make another model of the same shape."""

    def read(name):
        return json.loads(Path(hf_hub_download(model, name)).read_bytes())

    config = read("config.json")
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_tokenizer(writer, read("tokenizer.json"), read("tokenizer_config.json"), config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(hf_hub_download(model, "model.safetensors")):
        name = names.get_name(name, try_suffixes=[".weight"])
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates a head's two halves together, and llama.cpp its neighbours.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(name, change(name, weights))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, spec, settings, config):
    vocabulary, merges = spec["model"]["vocab"], spec["model"]["merges"]
    special = {token["id"] for token in spec["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [kinds.CONTROL if token in special else kinds.NORMAL for token in range(len(vocabulary))]
    )
    writer.add_token_merges([pair if type(pair) is str else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _tensors(path):
    """Without torch, whose import takes longer than all the rest. numpy has no bfloat16, which is
    the upper half of a float32."""
    import safetensors

    for name, tensor in safetensors.deserialize(Path(path).read_bytes()):
        assert tensor["dtype"] == "BF16"
        upper = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        yield name, upper.view(np.float32).reshape(tensor["shape"])
