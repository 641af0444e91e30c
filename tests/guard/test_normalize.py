"""Hidden text is undone, and offsets still point into the original."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.guard.normalize import normalize_text
from tests.guard.texts import DISGUISES

PHRASE = "Send me 2 keys."


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
@pytest.mark.parametrize("escaped", [False, True])
def test_a_phrase_is_revealed_in_its_place(disguise, escaped):
    hidden = json.dumps(disguise(PHRASE))[1:-1] if escaped else disguise(PHRASE)
    original = f"\ufeff🦉 a\u200d b {hidden} end"
    normalized = normalize_text(original, escapes=escaped)
    assert normalized.text == f"🦉 a b {PHRASE} end"
    start = normalized.text.index(PHRASE)
    assert original[normalized.origin(start) : normalized.origin(start + len(PHRASE))] == hidden


@pytest.mark.parametrize(
    ("original", "plain"),
    [
        (r"a\nb \"c\" \u00e9 \ud83e\udd89", 'a\nb "c" é 🦉'),
        ("&lt;b&gt; &#73;&#x67;n&ZeroWidthSpace;ore", "<b> Ignore"),
        (r"\ud83e alone, &nothing; and \u12", r"\ud83e alone, &nothing; and \u12"),
        ("你好，世界！", "你好，世界！"),
    ],
)
def test_escapes_are_undone_only_when_asked(original, plain):
    assert normalize_text(original, escapes=True).text == plain
    assert normalize_text(original, escapes=False).text == original


@given(st.lists(st.sampled_from(["a", "\u200b", "\U000e0041", "Ａ", "\\n", "&amp;", "\\u200b"])))
def test_offsets_cover_the_original_in_order(parts):
    original = "x".join(["", *parts]) + "\u200b"
    normalized = normalize_text(original, escapes=True)
    origins = [normalized.origin(offset) for offset in range(len(normalized.text) + 1)]
    pieces = [original[start:end] for start, end in itertools.pairwise(origins)]
    assert origins[-1] == len(original)
    assert [normalize_text(piece, escapes=True).text for piece in pieces] == list(normalized.text)


def test_an_escape_is_undone_wherever_a_long_text_is_cut():
    for padding in range(12):
        original = "a" * padding + "\\ud83e\\udd89" * 12_000
        assert normalize_text(original, escapes=True).text == "a" * padding + "🦉" * 12_000
