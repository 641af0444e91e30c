"""A long text, encoded in parts, has the tokens that it has as a whole."""

import random

import pytest

from scorer.text import long_text
from scorer.text.tokenizer import Tokenizer
from tests.support import tiny_models
from tests.support.texts import words

PIECES = [
    words(30, 0),
    "a",
    " ",
    "\n",
    "12",
    "龘",
    "😀",
    "é",
    "<|im_end|>",
    "</s>",
    "<think>",
    "=-",
]


@pytest.mark.parametrize("family", ["byte-level", "sentencepiece"])
def test_parts_join_to_the_whole(family, tmp_path, monkeypatch):
    monkeypatch.setattr(long_text, "_PART_CHARS", 3000)
    tokenizer = Tokenizer(
        tiny_models.thinking_tokenizer()
        if family == "byte-level"
        else tiny_models.sentencepiece_tokenizer(tmp_path)
    )
    rng = random.Random(0)
    for _ in range(12):
        runs = (rng.choice(PIECES) * rng.choice([1, 1, 2, 7, 90, 1000]) for _ in range(30))
        text = tokenizer.activate("".join(run[:6000] for run in runs) + words(3000, 1))
        parts = list(long_text.encode_in_parts(tokenizer, text))
        assert len(parts) > 1
        assert [token for part in parts for token in part] == tokenizer.encode(text)
