"""What scorer reads for itself from the checkpoint that vLLM has loaded."""

from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from vllm.tokenizers.registry import tokenizer_args_from_config

from scorer.engine.fingerprint import weights_fingerprint
from scorer.text.checkpoint import follow_file

# Any of these finds the snapshot. With --download-dir, config.json may be in another cache.
_BESIDE_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "consolidated.safetensors",
    "pytorch_model.bin",
    "config.json",
)


def tokenizer_of(llm: Any) -> Any:
    """vLLM is only ever sent token ids, so its own copies split no text."""
    model = llm.vllm_config.model_config
    _, source, _, _ = tokenizer_args_from_config(model)
    return follow_file(llm.get_tokenizer(), str(source), model.tokenizer_revision)


def fingerprint_of(llm: Any) -> str | None:
    """None if the weights are not in files on this machine."""
    model, cache = llm.vllm_config.model_config, llm.vllm_config.load_config.download_dir
    if (folder := Path(model.model)).is_dir():
        return weights_fingerprint(folder)
    revision = getattr(model.revision, "resolved", model.revision)
    for name in _BESIDE_WEIGHTS:
        if isinstance(path := try_to_load_from_cache(model.model, name, cache, revision), str):
            return weights_fingerprint(Path(path).parent)
    return None
