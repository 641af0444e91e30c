"""Tokenizers and random-weight models made on the spot, for families too large to download."""

import io
import json

from tests.support.server import SMOL
from tests.support.texts import WORDS, words

# Thinks unless told not to, and trims every message, a prefill included.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}"
    "{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is defined and not enable_thinking %}"
    "{{ '\\n</think>\\n\\n' }}{% endif %}"
    "{% endif %}"
)
# What a template that knows tools puts first, in the syntaxes of Qwen3 and of Qwen3.5.
TOOLS_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}\nCall them as <tool_call>CALL"
    "</tool_call><|im_end|>\n{% endif %}"
)
JSON_CALL, XML_CALL = '{"name": ..., "arguments": ...}', "<function=f><parameter=p>...</function>"
# Writes its own BOS, builds control tokens from parts, and ends a turn with no EOS. Its tool calls
# are Llama 3's.
BOS_TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|start_header_id|>{{ tools | tojson }} Call them as "
    '{"name": NAME, "parameters": ARGUMENTS}{% endif %}'
    "{% for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"
)


def thinking_tokenizer(call=JSON_CALL):
    """Byte-level BPE whose thinking and tool markers are not marked special, as in Qwen."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMOL)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>", "<table>"])
    tokenizer.chat_template = TOOLS_TEMPLATE.replace("CALL", call) + THINKING_TEMPLATE
    return tokenizer


def small_tokenizer():
    """Each of `WORDS` is one token, and there are few others, so an output layer costs little."""
    return thinking_tokenizer().train_new_from_iterator([words(5000, 0)], 1024, show_progress=False)


def sentencepiece_tokenizer(folder):
    """A SentencePiece BPE with a dummy prefix, byte fallback and a BOS, as in Llama 2."""
    import sentencepiece
    from transformers import AutoTokenizer

    corpus = [
        words(12, seed) + " Pick a letter: A B C D. Good morning, 12 345" for seed in range(99)
    ]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus + WORDS),
        model_writer=model,
        model_type="bpe",
        vocab_size=512,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(
        ["<|user|>", "<|assistant|>", "<|end|>", "<|python_tag|>"], special_tokens=True
    )
    tokenizer.chat_template = BOS_TEMPLATE
    return tokenizer


def tiny_config(tokenizer, config_class, **shape):
    return config_class(
        **{
            "vocab_size": (len(tokenizer) // 64 + 1) * 64,  # With padding ids, like real models.
            "hidden_size": 128,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "max_position_embeddings": 2048,
            "initializer_range": 0.08,  # Large enough that a wrong history shows.
            "bos_token_id": tokenizer.bos_token_id,
            "eos_token_id": tokenizer.eos_token_id,
            **shape,
        }
    )


def save(folder, tokenizer, config, model_class=None):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = model_class(config) if model_class else AutoModelForCausalLM.from_config(config)
    for name, values in model.named_parameters():
        if name.endswith("A_log"):  # As initialised, a state would be forgotten in a token or two.
            values.data.uniform_(-5, 0)
        elif "conv" in name and name.endswith("weight") and values.ndim == 3:
            values.data.normal_(0, 0.5)
    model.generation_config.update(do_sample=True, top_k=1)  # Defaults that must not apply.
    # Values that bfloat16 holds exactly, so that the reference has the same weights in any dtype.
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _save(folder, tokenizer, config_class, **shape):
    return save(folder, tokenizer, tiny_config(tokenizer, config_class, **shape))


GATED_DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 128,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "initializer_range": 0.02,
}


def tiny_qwen3(folder):
    from transformers import Qwen3Config

    return _save(folder, thinking_tokenizer(), Qwen3Config)


def tiny_hybrid(folder):
    from transformers import Qwen3_5TextConfig

    return _save(folder, thinking_tokenizer(XML_CALL), Qwen3_5TextConfig, **GATED_DELTA)


def tiny_sliding_window(folder):
    from transformers import MistralConfig

    return _save(folder, sentencepiece_tokenizer(folder), MistralConfig, sliding_window=16)


SEEING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{% if part.type == 'image' %}<|vision_start|>"
    "<|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tiny_seeing_qwen(folder, hybrid=False):
    """Qwen3-VL, or Qwen3.5. Both stacks have two layers, so that they could be confused."""
    import transformers as hf

    tokenizer, names = thinking_tokenizer(), ("vision_start", "vision_end", "image", "video")
    marks = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer.add_tokens(marks, special_tokens=True)
    tokenizer.chat_template = SEEING_TEMPLATE
    ids = dict(zip(names, tokenizer.convert_tokens_to_ids(marks), strict=True))
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_interleaved": True}
    rope |= {"mrope_section": [6, 5, 5], "partial_rotary_factor": 0.25 if hybrid else 1.0}
    kinds = "Qwen3_5" if hybrid else "Qwen3VL"
    shape = GATED_DELTA | {"initializer_range": 0.05} if hybrid else {}
    text = tiny_config(tokenizer, dict, rope_parameters=rope, **shape)
    vision = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2}
    vision |= {"out_hidden_size": 128, "initializer_range": 0.1}
    config = getattr(hf, f"{kinds}Config")(
        text_config=text,
        vision_config=vision | ({} if hybrid else {"deepstack_visual_indexes": [0]}),
        **{f"{name}_token_id": token for name, token in ids.items()},
    )
    size = {"shortest_edge": 64**2, "longest_edge": 4096**2}
    hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=16, size=size),
        tokenizer,
        hf.Qwen3VLVideoProcessor(),
        chat_template=SEEING_TEMPLATE,
    ).save_pretrained(folder)
    return save(folder, tokenizer, config, getattr(hf, f"{kinds}ForConditionalGeneration"))
