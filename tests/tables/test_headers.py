"""Which row is the header, and which rows below it are not data."""

import json

import pytest

from scorer.errors import ScorerError
from tests.support.jobs import saved
from tests.support.tables import rows_in, texts_in


def test_the_first_row_with_the_required_columns_is_the_header(tmp_path):
    content = "text,shop\nLate,Leeds\nBroken,York\ntext,label\nFine,ok\n"
    late, broken, second_header, fine = texts_in(saved(tmp_path, "in.csv", content))
    assert [late, broken, fine] == ["Late", "Broken", "Fine"]
    assert "header of another table" in second_header


def test_a_second_header_that_moves_a_column_stops_the_job(tmp_path):
    content = "id,text\n1,Late\nText,label,id\nFine,ok,2\n"
    with pytest.raises(ScorerError, match=r'second header with other columns: "Text, label, id"'):
        rows_in(saved(tmp_path, "in.csv", content))


def test_joined_exports_may_order_and_spell_their_columns_differently(tmp_path):
    content = "text,label\nLate,bad\n\ufeffLabel,Text\nok,Fine\n"
    assert rows_in(saved(tmp_path, "in.csv", content)) == [
        {"text": "Late", "label": "bad"},
        {"text": "Fine", "label": "ok"},
    ]


def test_a_cell_may_hold_a_columns_name(tmp_path):
    content = "text,label\ntext,noun\nWhat is on the jar?,label\n"
    assert texts_in(saved(tmp_path, "in.csv", content)) == ["text", "What is on the jar?"]


def test_a_short_row_is_an_error_since_its_cells_may_have_shifted(tmp_path):
    content = "shop,text,label\nLeeds,Late,bad\nBroken,bad\nYork,Fine,\n"
    late, short, fine = texts_in(saved(tmp_path, "in.csv", content))
    assert (late, fine) == ("Late", "Fine") and "2 cells and the header has 3" in short


@pytest.mark.parametrize("blank", ["", "  ", "\u00a0\u200b"])
def test_a_row_whose_inputs_are_all_empty_is_an_error(blank, tmp_path):
    rows = [("1", blank, blank), ("2", "Refund", blank)]
    names = ("id", "subject", "body")
    forms = {
        "in.csv": "\n".join(map(",".join, [names, *rows])),
        "in.json": json.dumps([dict(zip(names, row, strict=True)) for row in rows]),
    }
    for name, content in forms.items():
        empty, half = rows_in(saved(tmp_path, name, content), ["subject", "body"])
        assert empty == "The row has nothing to score in `subject`, `body`."
        assert half["subject"] == "Refund"


@pytest.mark.parametrize(
    "top",
    [
        "StartDate\ttext\nStart Date\tAny comments?\n"
        '{"ImportId":"startDate"}\t{"ImportId":"QID4_TEXT"}\n',
        "ResponseId\ttext\nResponse ID\tAny comments?\n",
        "Respondent ID\ttext\n\tOpen-Ended Response\n",
    ],
    ids=["qualtrics", "qualtrics-sheet", "surveymonkey"],
)
def test_a_surveys_further_headers_are_left_out(top, tmp_path):
    content = f"{top}7\tMore chairs\n{top}8\tLess noise\n".encode("utf-16")
    assert texts_in(saved(tmp_path, "in.tsv", content)) == ["More chairs", "Less noise"]


def test_a_missing_header_is_named_and_can_be_given(tmp_path):
    path = saved(tmp_path, "in.csv", "Late, and wet;bad\nFine;ok\n")
    with pytest.raises(ScorerError, match=r"the header is missing.*--columns"):
        rows_in(path)
    assert texts_in(path, columns=("text", "label")) == ["Late, and wet", "Fine"]
