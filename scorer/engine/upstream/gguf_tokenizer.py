"""Rebuilds a tokenizer from a GGUF file.

The header is read here, because transformers' reader needs torch, and the `gguf` package's takes
4 seconds for each 100,000 strings.
"""

import mmap
import struct
from pathlib import Path
from typing import Any

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_FIELDS = {
    "model": "tokenizer_type",
    "pre": "pre_tokenizer_type",
    "tokens": "tokens",
    "scores": "scores",
    "token_type": "token_type",
    "merges": "merges",
}


def tokenizer_in(path: str, adds_bos: bool) -> Any:
    from tokenizers import pre_tokenizers
    from transformers import PreTrainedTokenizerFast
    from transformers.integrations.gguf import convert_gguf_tokenizer

    value = _metadata(path).get
    given = ((name, value(f"tokenizer.ggml.{key}")) for key, name in _FIELDS.items())
    found = {name: contents for name, contents in given if contents is not None}
    backend, _ = convert_gguf_tokenizer(value("general.architecture"), found)
    if found.get("pre_tokenizer_type") in ("smollm", "starcoder", "refact", "command-r"):
        # transformers does not know that these split off each digit first.
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    special = {
        f"{name}_token": found["tokens"][token]
        for name in ("bos", "eos")
        if (token := value(f"tokenizer.ggml.{name}_token_id")) is not None
    }
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=value("tokenizer.chat_template"),
        add_bos_token=adds_bos,
        **special,
    )


def _metadata(path: str) -> dict[str, Any]:
    with (
        Path(path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):

        def unpack(layout: str) -> Any:
            return struct.unpack(f"<{layout}", data.read(struct.calcsize(f"<{layout}")))

        def read(kind: int) -> Any:
            if kind == _STRING:
                return data.read(*unpack("Q")).decode(errors="replace")
            if kind == _ARRAY:
                inner, count = unpack("IQ")
                return [read(inner) for _ in range(count)]
            return unpack(_SCALARS[kind])[0]

        if data.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
            raise ValueError("it is a file, but not a GGUF of version 2 or 3")
        _, entries = unpack("QQ")
        return {read(_STRING): read(*unpack("I")) for _ in range(entries)}
