"""Puts Latin letters back where others that look like them were swapped in."""

import functools
import string
import unicodedata
from contextlib import suppress

import regex

_TURKISH_I = "\u0131"  # An ordinary letter among Latin ones.


def latinized(text: str) -> str:
    """Of the same length. Real Greek or Russian is left alone: a stretch of words changes only if
    all of them could pass for Latin, and one of them mixes alphabets."""
    if text.isascii():
        return text
    table, stretch, mixture = _lookalikes()

    def plain(found: regex.Match[str]) -> str:
        words: str = found[0]
        return words.translate(table) if mixture.search(words, concurrent=True) else words

    return str(stretch.sub(plain, text, concurrent=True))


@functools.cache
def _lookalikes() -> tuple[dict[int, str], regex.Pattern[str], regex.Pattern[str]]:
    from confusable_homoglyphs.confusables import confusables_data  # Unicode's list, a megabyte.

    # Unicode likens several Cyrillic and Greek letters to small capitals, and not to ASCII.
    models = {letter: letter for letter in string.ascii_letters} | {"\u0138": "k", "\u028d": "m"}
    for letter in string.ascii_lowercase:
        with suppress(KeyError):
            models[unicodedata.lookup(f"LATIN LETTER SMALL CAPITAL {letter}")] = letter
    table = {}
    for model, letter in models.items():
        for alike in (model, *(entry["c"] for entry in confusables_data.get(model, ()))):
            if len(alike) == 1 and alike.isalpha() and not alike.isascii() and alike != _TURKISH_I:
                table[ord(alike)] = "I" if letter == "l" and alike.isupper() else letter
    alikes = "".join(map(chr, table))
    word = rf"[\p{{Latin}}{alikes}]++(?!\p{{L}})"
    stretch = regex.compile(rf"(?<!\p{{L}}){word}(?:\P{{L}}++{word}){{0,64}}+")
    return table, stretch, regex.compile(rf"\p{{Latin}}[{alikes}]|[{alikes}]\p{{Latin}}")
