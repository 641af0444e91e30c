"""Bytes become the text that was saved, or a message that names --encoding."""

import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.charset import Undecodable, decoded, detect_encoding, is_damaged

WESTERN = ["é", "£5", "™", "Das war „süß“", "„sehr süß“", "hyvää päivää", "ÉTÉ À", "“Hi” – ok…"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def text_of(content):
    return decoded(io.BytesIO(content), detect_encoding(io.BytesIO(content))).read()


@pytest.mark.parametrize("encoding", ["cp1252", *UNICODE])
def test_short_western_text(encoding):
    texts = [f"text\r\n{text}\r\n" for text in WESTERN]
    assert [text_of(text.encode(encoding)) for text in texts] == texts


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("start", ["id\n" * 300, "id\n" * 300 + "1"], ids=["even", "odd"])
def test_the_sample_splits_no_character(encoding, start):
    for body in ("😀", "上海很好", "привет ", "a\u200b"):
        assert text_of((start + body * 30_000).encode(encoding)) == start + body * 30_000


@given(st.text())
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert text_of(f"text{text}".encode()) == f"text{text}"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_late_accent_is_found_in_flat_memory(encoding):
    file = io.BytesIO(b"plain,row\n" * 3_000_000 + "café\n".encode(encoding))
    tracemalloc.start()
    found = detect_encoding(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "é".encode(encoding).decode(found) == "é" and peak < 5 * 2**20


@pytest.mark.parametrize("place", range(3))
def test_a_damaged_line_spoils_no_other(place):
    lines = ["thé".encode(), "café".encode()]
    lines.insert(place, b"cut \xc3")
    read = text_of(b"\n".join(lines)).split("\n")
    assert is_damaged(read.pop(place)) and read == ["thé", "café"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Отличный фильм", "cp1251"), ("良い、映画。", "cp932"), ("ταινία", "cp1253")],
)
def test_another_alphabet_asks_for_its_encoding(text, encoding):
    with pytest.raises(Undecodable, match="--encoding"):
        text_of(text.encode(encoding))
