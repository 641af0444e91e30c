"""Cuts a text, or covers it in windows, by the number of its tokens."""

from collections.abc import Iterator

from scorer.text.tokenizer import Tokenizer

MOST_CHARS_A_TOKEN = 16  # Encoding takes time by the character, however few tokens come of it.
OVERLAP = 1 / 8


def cut(tokenizer: Tokenizer, text: str, tokens: int, keep_end: bool = False) -> str:
    if not keep_end:
        return next(windows(tokenizer, text, tokens))
    text = text[-tokens * MOST_CHARS_A_TOKEN :]
    _, starts = tokenizer.encode_with_starts(text)
    return text[starts[-tokens] :] if len(starts) > tokens else text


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
