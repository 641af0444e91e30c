"""What scorer reads for itself from the checkpoint that vLLM has loaded."""

from typing import Any

from vllm.tokenizers.registry import tokenizer_args_from_config

from scorer.text.checkpoint import follow_file


def tokenizer_of(llm: Any) -> Any:
    """vLLM is only ever sent token ids, so its own copies split no text."""
    model = llm.vllm_config.model_config
    _, source, _, _ = tokenizer_args_from_config(model)
    return follow_file(llm.get_tokenizer(), str(source), model.tokenizer_revision)
