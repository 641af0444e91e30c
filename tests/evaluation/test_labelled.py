"""How a gold column is read."""

import json

import pytest

from scorer.datasets.labelled import open_labelled
from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tasks.task import Task
from scorer.training.plan import make_plan
from tests.support.jobs import run, saved
from tests.support.stand_in import StandIn

PETS = ["cat", "dog", "eel"]
ROW = {"text": "t", "list": ["1", "0", "x"], "A": "one", "B": "two", "notes": ["G", "A", "F"]}
ROW |= {"options": {"text": ["1", "2", "3"], "label": ["2", "1", "3"]}}


def gold(folder, values, **source):
    rows = [ROW | {"gold": value} for value in values]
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
        ({"candidates": PETS}, ["Cat.", "dog"], "names", ["cat", "dog"]),
        ({"candidates": ["1", "2", "3"]}, [1, "2.0", 7], "names", ["1", "2", None]),
        ({"candidates": ["B", "A"]}, ["A"], "names", ["A"]),
        ({"candidates": ["Yes", "No"]}, [True, "FALSE"], "names", ["Yes", "No"]),
        ({"candidates": ["ham", "spam"]}, [1, 1], "indices", ["spam", "spam"]),
        ({"candidates": PETS}, ["c", "(A)", "B.", "Z"], "letters", ["eel", "cat", "dog", None]),
        ({"candidates": PETS}, [0] + [1, 2] * 20, "indices", ["cat"] + ["dog", "eel"] * 20),
        ({"candidates": PETS, "labels_are": "indices"}, [1, 3], "indices", ["dog", None]),
        (
            {"candidates": PETS, "labels_are": "indices_from_1"},
            [1, 3, 0],
            "indices_from_1",
            ["cat", "eel", None],
        ),
        ({"candidates_from": "notes"}, ["A", "B", "C"], "letters", ["G", "A", "F"]),
        ({"candidates_from": "notes", "labels_are": "names"}, ["A"], "names", ["A"]),
        ({"candidates_from": "notes", "labels_are": "letters"}, ["A"], "letters", ["G"]),
        ({"candidates_from": "options.text"}, ["2", "1"], "label_list", ["1", "2"]),
        ({"candidates_from": ["B", "A"]}, ["A", "B"], "columns", ["one", "two"]),
        ({"candidates": ["True", "False"]}, [True, "FALSE"], "names", ["True", "False"]),
        ({"candidates_from": "list"}, [0, "2"], "indices", ["1", "x"]),
        ({"candidates_from": "list"}, [0, "x"], "names", ["0", "x"]),
        ({"candidates_from": ["A", "B"]}, ["b", "A"], "columns", ["two", "one"]),
    ],
)
def test_gold_is_read_one_way_for_the_column(source, values, reading, found, tmp_path):
    assert gold(tmp_path, values, **source) == (reading, found)


def test_gold_that_cannot_be_right_stops_the_run(tmp_path):
    with pytest.raises(
        ScorerError, match=r"Row 2 has the gold index 2.*count from 1.*indices_from_1"
    ):
        gold(tmp_path, [1, 2], candidates=["no", "yes"])
    with pytest.raises(ScorerError, match="No value in `gold` names a candidate"):
        gold(tmp_path, ["spam"], candidates=["no", "yes"])


@pytest.mark.parametrize(
    ("source", "values", "both"),
    [
        ({"candidates_from": "list"}, [0, "1"], ("names", "indices")),
        ({"candidates_from": "list"}, [0, 1] * 10 + [2], ("indices", "names")),
        ({"candidates_from": "notes"}, ["A"], ("names", "letters")),
        ({"candidates": PETS}, [1, 2], ("indices", "indices_from_1")),
        ({"candidates": ["1", "2", "3"]}, [0, 1, 2], ("indices", "names")),
    ],
)
def test_two_readings_that_fit_are_both_named(source, values, both, tmp_path):
    with pytest.raises(ScorerError, match="--labels-are {} or --labels-are {},".format(*both)):
        gold(tmp_path, values, **source)


def test_a_flag_that_may_be_read_upside_down_stops_the_run(tmp_path):
    assert gold(tmp_path, [0, 1], candidates=["no", "yes"]) == ("indices", ["no", "yes"])
    with pytest.raises(ScorerError, match=r'1 in `gold` means "no".*--labels-are indices'):
        gold(tmp_path, [0, 1], candidates=["yes", "no"])
    assert gold(tmp_path, [0, 1], candidates=["yes", "no"], labels_are="indices")[1][1] == "no"


def test_the_flag_wins_over_the_task_and_scores_nothing_again(tmp_path):
    rows = saved(tmp_path, "in.csv", "text,gold\na,1\nb,1\n")
    task = 'prompt = "{text}"\ncandidates = ["negative", "positive"]\nlabel = "gold"\n'

    def accuracy(reading, *flags):
        path = saved(tmp_path, "task.toml", f'{task}labels_are = "{reading}"')
        job = ["eval", rows, "--task", path, "--url", service.url, "-o", tmp_path / "out.jsonl"]
        return json.loads(run(*job, "--json", *flags).stdout)["accuracy"]

    with StandIn() as service:  # It chooses "negative".
        assert (accuracy("indices"), accuracy("indices_from_1")) == (0, 1)
        assert accuracy("indices", "--labels-are=indices_from_1") == 1
    assert len(service.scored) == 2


def test_a_fit_takes_any_spelling_of_a_rating_and_explains_one_between_labels(tmp_path):
    values = ["1", "2", "3"] * 7 + ["2.0E+00", "2,5"]
    rows = json.dumps([{"text": str(n), "gold": value} for n, value in enumerate(values)])
    task = Task(prompt="{text}", label="gold", candidates=["1", "2", "3"])
    with open_labelled(InputFile(saved(tmp_path, "in.json", rows)), task) as labelled:
        plan = make_plan(labelled, (), None)
    assert plan.gold[22] == "2"
    assert list(plan.errors) == [23] and "lies between two labels" in plan.errors[23]


def test_a_label_that_the_task_lacks_stops_a_fit_before_anything_is_written(tmp_path):
    golds = ["cat", "dog"] * 15 + ["yak"] * 2
    content = "text,gold\n" + "".join(f"pet {n},{gold}\n" for n, gold in enumerate(golds))
    task = 'prompt = "{text}"\ncandidates = ["cat", "dog"]\nlabel = "gold"\n'
    job = ["calibrate", saved(tmp_path, "in.csv", content), "--task", saved(tmp_path, "t", task)]
    with StandIn() as service:
        done = run(*job, "--url", service.url, "--output", tmp_path / "fitted.toml")
    assert done.exit_code == 1 and '"yak" (row 31 and 1 more)' in done.stderr
    assert "pass --add-labels" in done.stderr
    assert not (tmp_path / "fitted.toml").exists() and not service.scored


def test_whole_numbers_on_a_scale_with_gaps_are_ratings_unless_they_may_be_indices(tmp_path):
    scale = ["0", "5", "10"]
    assert gold(tmp_path, [3, 8], candidates=scale)[0] == "names"
    with pytest.raises(ScorerError, match="may hold ratings or indices from 0"):
        gold(tmp_path, [0, 1, 2], candidates=scale)
