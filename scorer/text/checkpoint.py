"""Loads a checkpoint's tokenizer so that its ids are those of its `tokenizer.json`.

transformers takes only the vocabulary from that file, and the rules for splitting text from the
tokenizer's class. SmolLM2 and granite name GPT-2's class, and were trained with other rules.
"""

from typing import Any


def load_tokenizer(source: str) -> Any:
    """`source` is a Hugging Face name or a folder."""
    from transformers import AutoTokenizer

    return follow_file(AutoTokenizer.from_pretrained(source, trust_remote_code=False), source)


def follow_file(loaded: Any, source: str, revision: str | None = None) -> Any:
    """Makes what transformers has just loaded from `source` follow the file, if there is one.
    The class stays, since it may be all that names the special tokens or renders a chat."""
    import tokenizers
    from transformers.utils import cached_file

    path = cached_file(
        source,
        "tokenizer.json",
        revision=revision,
        local_files_only=True,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    if path is None or not hasattr(loaded, "backend_tokenizer"):
        return loaded
    backend = tokenizers.Tokenizer.from_file(path)
    backend.no_truncation()
    backend.no_padding()
    # tokenizer_config.json may add tokens, and make those of the file special.
    in_file = backend.get_added_tokens_decoder()
    backend.add_tokens(
        [
            token
            for token_id, token in sorted(loaded.added_tokens_decoder.items())
            if token_id not in in_file or token.special > in_file[token_id].special
        ]
    )
    loaded._tokenizer = backend  # `backend_tokenizer` has no setter.
    return loaded
