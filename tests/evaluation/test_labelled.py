"""How a gold column is read."""

import json

import pytest

from scorer.errors import ScorerError
from scorer.evaluation.labelled import open_labelled
from scorer.tables.input_file import InputFile
from scorer.tasks.task import Task
from tests.support.jobs import saved


def gold(folder, values, **source):
    rows = [
        {"text": "t", "list": ["1", "0", "x"], "A": "one", "B": "two", "gold": v} for v in values
    ]
    task = Task(prompt="{text}", label="gold", **source)
    with open_labelled(InputFile(saved(folder, "in.json", json.dumps(rows))), task) as labelled:
        found = []
        for row in labelled.table.rows():
            try:
                found.append(labelled.gold(row))
            except ScorerError:
                found.append(None)
        return labelled.reading, found


@pytest.mark.parametrize(
    ("source", "values", "reading", "found"),
    [
        (
            {"candidates": ["no", "Not sure"]},
            [" NO ", "not_sure", "?"],
            "names",
            ["no", "Not sure", None],
        ),
        (
            {"candidates": ["no", "yes"]},
            [1, "0", 1.0, "n/a", None],
            "indices",
            ["yes", "no", "yes", None, None],
        ),
        ({"candidates": ["no", "yes"]}, ["yes", 0], "names", ["yes", None]),
        ({"candidates": ["1", "2", "3"]}, [1, "2.0", 0], "names", ["1", "2", None]),
        ({"candidates": ["True", "False"]}, [True, "FALSE"], "names", ["True", "False"]),
        ({"candidates_from": "list"}, [0, "1"], "indices", ["1", "0"]),
        ({"candidates_from": "list"}, [0, "x"], "names", ["0", "x"]),
        ({"candidates_from": ["A", "B"]}, ["b", "A"], "columns", ["two", "one"]),
    ],
)
def test_gold_is_read_one_way_for_the_column(source, values, reading, found, tmp_path):
    assert gold(tmp_path, values, **source) == (reading, found)


def test_gold_that_cannot_be_right_stops_the_run(tmp_path):
    with pytest.raises(ScorerError, match=r"Row 2 has the gold index 2.*count from 1"):
        gold(tmp_path, [1, 2], candidates=["no", "yes"])
    with pytest.raises(ScorerError, match="No value in `gold` names a candidate"):
        gold(tmp_path, ["spam"], candidates=["no", "yes"])
