"""The real bytes of each token. Decoding a token alone loses spaces and split characters."""

import json
import re
from typing import Any

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE shows printable bytes as themselves and moves the others up from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    moved = [byte for byte in range(256) if byte not in printable]
    return {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(moved)}


_ALPHABET = _byte_level_alphabet()


class TokenBytes:
    def __init__(self, backend: Any, spec: dict[str, Any]) -> None:
        self._backend = backend
        self._added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        self._byte_level = '"ByteLevel"' in json.dumps(spec["decoder"])

    def __call__(self, token_id: int) -> bytes:
        """Empty for an id that only pads the model's vocabulary."""
        piece: str = self._added.get(token_id) or self._backend.id_to_token(token_id) or ""
        if self._byte_level:
            if token_id in self._added or not _ALPHABET.keys() >= set(piece):
                return piece.encode()
            return bytes(_ALPHABET[character] for character in piece)
        if byte := _FALLBACK_BYTE.fullmatch(piece):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()
