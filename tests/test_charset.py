"""Bytes become the text that was saved, or a message that names --encoding."""

import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tables.table import open_table
from scorer.text.charset import decoded, detect_encoding
from tests.support.jobs import saved

WESTERN = ["é", "£5", "™", "Das war „süß“", "„sehr süß“", "hyvää päivää", "ÉTÉ À", "“Hi” – ok…"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
FORMS = {
    "in.csv": lambda texts: "text\n" + "\n".join(texts),
    "in.tsv.gz": lambda texts: "n\ttext\n" + "".join(f"1\t{text}\n" for text in texts),
    "in.jsonl": lambda texts: "".join(f'{{"text": "{text}"}}\n' for text in texts),
    "in.json": lambda texts: json.dumps([{"text": text} for text in texts], ensure_ascii=False),
}


def text_of(content):
    return decoded(io.BytesIO(content), detect_encoding(io.BytesIO(content))).read()


def read(path, encoding=None):
    with open_table(InputFile(path, encoding=encoding), ["text"]) as table:
        return [None if row.problem else row.values["text"] for row in table.rows()]


@pytest.mark.parametrize("encoding", UNICODE)
def test_short_text_in_any_form_of_unicode(encoding):
    texts = [f"text\r\n{text}\r\n" for text in WESTERN]
    assert [text_of(text.encode(encoding)) for text in texts] == texts


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("start", ["id\n" * 300, "id\n" * 300 + "1"], ids=["even", "odd"])
def test_the_sample_may_end_inside_a_character(encoding, start):
    for body in ("😀", "上海很好", "привет ", "a\u200b"):
        assert text_of((start + body * 30_000).encode(encoding)) == start + body * 30_000


@given(st.text())
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert text_of(f"text{text}".encode()) == f"text{text}"


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Łukasz był miły", "cp1250"),
        ("çok güzel değil", "cp1254"),
        ("Отличный фильм", "cp1251"),
        ("良い、映画。", "cp932"),
        ("très agréable", "mac-roman"),
        ("très agréable", "cp1252"),
    ],
)
def test_a_code_page_is_never_assumed(name, text, encoding, tmp_path):
    texts = ["The room was fine."] * 2000 + [text]
    content = FORMS[name](texts).encode(encoding)
    path = saved(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(ScorerError, match=r"is not UTF-8.*--encoding"):
        read(path)
    assert read(path, encoding) == texts


def test_the_message_shows_the_place(tmp_path):
    path = saved(tmp_path, "in.csv", "text\nok\nMade in Łódź today".encode("cp1250"))
    with pytest.raises(ScorerError, match=r'Line 3 is not UTF-8, at "��d�".*--encoding.*cp1250'):
        read(path)


def test_in_a_named_encoding_a_damaged_line_spoils_no_other(tmp_path):
    path = saved(tmp_path, "in.csv", "text\nthé\n".encode() + b"cut \xc3\n" + "café".encode())
    with pytest.raises(ScorerError, match="--encoding utf-8 fails only those rows"):
        read(path)
    assert read(path, "utf-8") == ["thé", None, "café"]
