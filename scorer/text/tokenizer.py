"""Encoding in which text can never turn into a control token by accident.

Control tokens are renamed to secret aliases. So any text is plain as it stands, and only text
passed through `activate` has live control tokens. The tokenizer is otherwise the model's own.
"""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from scorer.errors import InvalidRequest, ScorerError
from scorer.runtime.concurrency import stop_if_abandoned

_MARKUP = re.compile(r"<\S+>|\[[A-Z_/]+\]")
# Some vocabularies add HTML tags as tokens. They are ordinary text, and keep their encoding.
_HTML = re.compile(
    r"</?(a|b|i|u|s|em|strong|sub|sup|code|span|div|img|ul|li|h[1-6]|table|caption|t[rhd]|thead"
    r"|tbody|tfoot|blockquote|html|body|iframe|footer)>"
)
_CHARS_PER_TOKEN = 8  # A generous guess; being wrong only costs a second look.
_MAY_MERGE = 64  # Tokens that more text could still take away from an encoded beginning.
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer:
    def __init__(self, hf_tokenizer: Any) -> None:
        if not hasattr(hf_tokenizer, "backend_tokenizer"):
            raise ScorerError(
                "scorer needs a Hugging Face fast tokenizer. Try --tokenizer-mode hf."
            )
        self.hf = hf_tokenizer
        self.template_source = str(hf_tokenizer.chat_template or "")
        self.template_knows_tools = bool(re.search(r"\btools\b", self.template_source))
        self.bos_id: int | None = hf_tokenizer.bos_token_id
        self.eos_id: int | None = hf_tokenizer.eos_token_id
        original = hf_tokenizer.backend_tokenizer
        spec = json.loads(original.to_str())
        self.token_bytes = TokenBytes(original, spec)

        secret = secrets.token_hex(8)
        self.control_ids: dict[str, int] = {}
        self._aliases: dict[str, str] = {}
        for token in spec["added_tokens"]:
            spelling = token["content"]
            if token["special"] or (_MARKUP.fullmatch(spelling) and not _HTML.fullmatch(spelling)):
                self.control_ids[spelling] = token["id"]
                token["content"] = self._aliases[spelling] = f"<{secret}{token['id']}>"
        self._spellings = any_of(self._aliases)
        spec.update(truncation=None, padding=None)
        self._backend = type(original).from_str(json.dumps(spec))
        self._corrections = self._id_corrections(original, spec)
        # No token spans this text, and it has none of its own.
        self.boundary = f"<{secrets.token_hex(8)}>"
        self._backend.add_special_tokens([self.boundary])
        self._corrections[self._backend.token_to_id(self.boundary)] = []
        self._leading_ids = _leading_ids(original)
        self._longest_token = max(map(len, original.get_vocab()))

    def _id_corrections(self, original: Any, spec: dict[str, Any]) -> dict[int, list[int]]:
        corrections: dict[Any, list[Any]] = {}
        # A vocabulary may also hold a control spelling as an ordinary piece: spell that one out.
        for spelling, token_id in self.control_ids.items():
            pieces = [original.token_to_id(character) for character in spelling]
            if token_id != self.hf.unk_token_id and None not in pieces:
                corrections[token_id] = pieces
        # Renaming gives added tokens new ids.
        for token in spec["added_tokens"]:
            corrections[self._backend.token_to_id(token["content"])] = [token["id"]]
        return corrections

    def activate(self, text: str) -> str:
        """Make the control tokens that `text` spells live. The result is for encoding only."""
        return self._spellings.sub(lambda found: self._aliases[found[0]], text)

    def encode(self, text: str) -> list[int]:
        return self.encode_many([text])[0]

    def encode_markup(self, text: str) -> list[int]:
        """For the model's own text, and never a user's: its control tokens are live."""
        return self.encode(self.activate(text))

    def encode_many(self, texts: list[str]) -> list[list[int]]:
        stop_if_abandoned()
        # The batch calls release the GIL; the single one does not.
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [self.ids_of(encoding) for encoding in encodings]

    def encode_with_offsets(self, text: str) -> Any:
        """The library's encoding, whose offsets count characters. Its ids need `ids_of`."""
        stop_if_abandoned()
        return self._backend.encode_batch([text], add_special_tokens=False)[0]

    def encode_with_starts(self, text: str) -> tuple[list[int], list[int]]:
        """The ids, and the character at which each token starts."""
        encoding = self.encode_with_offsets(text)
        starts = [
            start
            for token, (start, _) in zip(encoding.ids, encoding.offsets, strict=True)
            for _ in self._corrections.get(token, (token,))
        ]
        return self.ids_of(encoding), starts

    def ids_of(self, encoding: Any, part: slice = slice(None)) -> list[int]:
        ids: list[int] = encoding.ids[part]
        if self._corrections.keys().isdisjoint(ids):
            return ids
        return [fixed for token in ids for fixed in self._corrections.get(token, (token,))]

    def with_bos(self, ids: list[int]) -> list[int]:
        """Start a raw prompt as the model expects, unless it spells that start itself."""
        return (
            ids if ids[: len(self._leading_ids)] == self._leading_ids else self._leading_ids + ids
        )

    def empty_context(self) -> list[int]:
        token = self.eos_id if self.bos_id is None else self.bos_id
        if token is None:
            raise InvalidRequest(
                "The context is empty, and this model has no BOS or EOS token to stand in.",
                param="prompt",
            )
        return [token]

    def surely_exceeds(self, text: str, limit: int) -> bool:
        """Spots a text of far more than `limit` tokens without encoding all of it."""
        if len(text) > limit * max(self._longest_token, 32):
            return True
        size = (limit + _MAY_MERGE) * _CHARS_PER_TOKEN
        while size < len(text):
            if len(self.encode(text[:size])) > limit + _MAY_MERGE:
                return True
            size *= 4
        return False

    def decode(self, ids: list[int]) -> str:
        """The text of token ids as the model's own tokenizer gives it, control tokens included."""
        # The batch call releases the GIL; the single one does not.
        return str(self.hf.backend_tokenizer.decode_batch([ids], skip_special_tokens=False)[0])

    def show(self, ids: Sequence[int]) -> str:
        """Tokens as text; the bytes of a split character appear as \\xNN."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="backslashreplace")


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of `texts`, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _leading_ids(backend: Any) -> list[int]:
    encoding = backend.encode("a", add_special_tokens=True)
    ids: list[int] = encoding.ids
    return ids[: encoding.special_tokens_mask.index(0)]


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE shows printable bytes as themselves and moves the others up from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    moved = [byte for byte in range(256) if byte not in printable]
    return {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(moved)}


class TokenBytes:
    """The real bytes of each token. Decoding a token alone loses spaces and split characters."""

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


_ALPHABET = _byte_level_alphabet()
