"""Encodes prompt and candidate as one text, without encoding the prompt once per candidate.

Appending text changes only the last few tokens. So each candidate is encoded behind a short
tail of the prompt, and the result is used only if it is anchored: the tail's own tokens must
agree with the whole prompt's on a stretch that the candidate leaves alone. If not, the tail
grows, in the end to the whole prompt.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scorer.admission.budget import current_budget
from scorer.engine.trie import Tokens, shared_length
from scorer.text.tokenizer import Tokenizer

_FIRST_TAIL = 6  # Tokens.
_LONGEST_WORD = 32
_ANCHOR = 2
_USUAL_TAIL_CHARS = 256  # A longer one counts as the request's text, once for each candidate.
_CHARS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Joined:
    context: list[int]
    rescored: list[int]  # The prompt's last tokens, which some candidate changed.
    candidates: list[Tokens]


def join(tokenizer: Tokenizer, prompt: str, encoding: Any, endings: list[str]) -> Joined:
    """`encoding` is that of `prompt`, with offsets."""
    ids = tokenizer.ids_of(encoding)
    # For each ending: how many of the prompt's tokens it keeps, and the tokens that follow.
    splits: dict[str, tuple[int, list[int]]] = {}
    pending, tail_tokens = endings, _FIRST_TAIL
    while pending:
        start = _tail_start(encoding, tail_tokens)
        tail = prompt[start:]
        tail_ids = tokenizer.encode(tail) if start else ids
        agreed = shared_length(ids[::-1], tail_ids[::-1])
        if not start or agreed >= _ANCHOR:
            if len(tail) > _USUAL_TAIL_CHARS:
                current_budget().spent.add(characters=len(tail) * len(pending))
            for ending, joined in zip(
                pending, _encode_behind(tokenizer, tail, pending), strict=True
            ):
                kept = shared_length(tail_ids, joined)
                changed = len(tail_ids) - kept
                if not start or agreed - changed >= _ANCHOR:
                    splits[ending] = (len(ids) - changed, joined[kept:])
        pending = [ending for ending in pending if ending not in splits]
        tail_tokens *= 4
    cut = min(kept for kept, _ in splits.values())
    candidates = [(*ids[cut:kept], *rest) for kept, rest in map(splits.__getitem__, endings)]
    return Joined(ids[:cut], ids[cut:], candidates)


def _tail_start(encoding: Any, tokens: int) -> int:
    """A word's start if one is near: digits are grouped from there, for one."""
    index = len(encoding) - tokens
    if index <= 0:
        return 0
    first_of_word, _ = encoding.word_to_tokens(encoding.token_to_word(index))
    if index - first_of_word <= _LONGEST_WORD:
        index = first_of_word
    # Offsets may leave out a token's leading space, so start where the one before it ends.
    return int(encoding.token_to_chars(index - 1)[1]) if index else 0


def _encode_behind(tokenizer: Tokenizer, tail: str, endings: list[str]) -> Iterator[list[int]]:
    step = _CHARS_AT_ONCE // (len(tail) + 1) + 1
    for first in range(0, len(endings), step):
        yield from tokenizer.encode_many(
            [tail + ending for ending in endings[first : first + step]]
        )
