"""Cuts a text, or covers it in windows, by the number of its tokens."""

from collections.abc import Iterator

from scorer.text.tokenizer import Tokenizer

MOST_CHARS_A_TOKEN = 16  # Encoding takes time by the character, however few tokens come of it.
OVERLAP = 1 / 8
_PIECE_TOKENS = 8192


def cut(tokenizer: Tokenizer, text: str, tokens: int, keep_end: bool = False) -> str:
    """Counts a piece at a time, since a megabyte at once would take 140 MB."""
    kept = 0
    while tokens and kept < len(text):
        count = min(tokens, _PIECE_TOKENS)
        size, stop = count * MOST_CHARS_A_TOKEN, len(text) - kept
        if keep_end:
            _, starts = tokenizer.encode_with_starts(part := text[max(stop - size, 0) : stop])
            kept += len(part) - (starts[-count] if len(starts) > count else 0)
        else:
            kept += len(next(windows(tokenizer, text[kept : kept + size], count)))
        tokens -= count
    return text[len(text) - kept :] if keep_end else text[:kept]


def windows(tokenizer: Tokenizer, text: str, tokens: int) -> Iterator[str]:
    """Each is encoded on its own, so a text of any length takes little memory."""
    start = 0
    while True:
        part = text[start : start + tokens * MOST_CHARS_A_TOKEN]
        encoding = tokenizer.encode_with_offsets(part)
        count = min(len(encoding), tokens)
        end = _end_of(encoding.offsets, count) if len(encoding) > count else len(part)
        yield part[:end]
        if start + end >= len(text):
            return
        start += _end_of(encoding.offsets, count - int(count * OVERLAP)) or end or 1


def _end_of(offsets: list[tuple[int, int]], count: int) -> int:
    """Of the first `count` tokens, less a character that they spell only in part."""
    if not count:
        return 0
    end = offsets[count - 1][1]
    return min(end, offsets[count][0]) if count < len(offsets) else end
