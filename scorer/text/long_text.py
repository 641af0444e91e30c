"""Encodes a text of any length in overlapping parts. At once, a megabyte would take 140 MB."""

from collections.abc import Iterator
from typing import Any

from scorer.text.tokenizer import Tokenizer

_PART_CHARS = 2**16
_OVERLAP_TOKENS = 256
_AGREED_TOKENS = 32

_Placed = tuple[int, int, int]  # A token's start and end in the whole text, and its id.


def encode_in_parts(tokenizer: Tokenizer, text: str) -> Iterator[list[int]]:
    """The ids of `tokenizer.encode(text)`, a part at a time.

    Only the tokens near a part's ends can differ from the whole text's. So two parts are joined
    in the middle of their overlap, if they agree on a stretch there. If not, the first one grows.
    """
    start, size, sent = 0, _PART_CHARS, 0  # `sent` counts the part's tokens that are out already.
    if len(text) <= size:
        yield tokenizer.encode(text)
        return
    part = tokenizer.encode_with_offsets(text[:size])
    while start + size < len(text):
        if (joint := len(part) - _OVERLAP_TOKENS // 2) - _OVERLAP_TOKENS // 2 > sent:
            restart = start + part.token_to_chars(len(part) - _OVERLAP_TOKENS - 1)[1]
            following = tokenizer.encode_with_offsets(text[restart : restart + _PART_CHARS])
            stretch = _placed(part, start, joint, joint + _AGREED_TOKENS)
            overlap = _placed(following, restart, 0, 2 * _OVERLAP_TOKENS)
            at = overlap.index(stretch[0]) if stretch[0] in overlap else 0
            if at and overlap[at : at + _AGREED_TOKENS] == stretch:
                yield tokenizer.ids_of(part, slice(sent, joint))
                part, start, size, sent = following, restart, _PART_CHARS, at
                continue
        size *= 2
        part = tokenizer.encode_with_offsets(text[start : start + size])
    yield tokenizer.ids_of(part, slice(sent, None))


def _placed(encoding: Any, offset: int, first: int, last: int) -> list[_Placed]:
    ids = encoding.ids[first:last]
    spans = (encoding.token_to_chars(first + index) for index in range(len(ids)))
    return [(offset + a, offset + b, token) for (a, b), token in zip(spans, ids, strict=True)]
