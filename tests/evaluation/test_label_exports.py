"""Labels as Hugging Face and labelling tools export them."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from scorer.tasks.files import load_task
from tests.support.jobs import run, saved
from tests.support.scripted_task import json_of, script, write_rows, write_task

LABELS = ["spam", "ham"]  # The file's classes are in the other order.
SAYS_SPAM = script(LABELS, [-0.1, -3])


def class_label_file(folder, golds, names=("ham", "spam")):
    features = {"gold": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"a": [SAYS_SPAM] * len(golds), "gold": golds}, metadata=metadata)
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    return folder / "rows.parquet"


@pytest.fixture
def job(scripted, no_resampling, tmp_path):
    return ["--task", write_task(tmp_path, LABELS), "--url", scripted.url]


def test_a_class_label_is_read_by_its_names_and_minus_one_is_left_out(job, tmp_path):
    rows = class_label_file(tmp_path, [1, 1, -1, 1, 1, 0, -1])
    found = json_of("eval", rows, *job)
    assert (found["accuracy"], found["errors"], found["unlabelled_left_out"]) == (0.8, 0, 2)
    task = tmp_path / "new.toml"
    assert run("init", rows, "--text=a", "--label=gold", "-o", task).exit_code == 0
    assert load_task(str(task)).fixed_labels() == ["ham", "spam"]


def test_classes_with_other_names_are_not_matched_by_place(job, tmp_path):
    done = run("eval", class_label_file(tmp_path, [0, 1], names=["wanted", "junk"]), *job)
    assert done.exit_code == 1 and 'names its classes "wanted", "junk"' in done.stderr


def test_minus_one_among_plain_indices_is_left_out_unless_it_may_be_a_class(job, tmp_path):
    def rows(*golds):
        return write_rows(tmp_path, [{"a": SAYS_SPAM, "gold": gold} for gold in golds])

    found = json_of("eval", rows(0, 0, 0, 1, -1), *job)
    assert (found["accuracy"], found["errors"], found["unlabelled_left_out"]) == (0.75, 0, 1)
    assert "If it is a class" in run("eval", rows(1, -1), *job).stderr


@pytest.mark.parametrize("spell", [list, json.dumps, repr], ids=["list", "json", "python"])
def test_a_list_of_one_is_that_label(spell, job, tmp_path):
    golds = [["spam"], ["spam"], ["spam"], ["ham"], ["ham", "spam"], []]
    rows = write_rows(tmp_path, [{"a": SAYS_SPAM, "gold": spell(gold)} for gold in golds])
    found = json_of("eval", rows, *job, exit_code=1)
    assert (found["accuracy"], found["errors"]) == (0.75, 2)
    assert "lists several labels" in run("eval", rows, *job).stderr


def test_a_file_without_a_header_is_evaluated_by_the_given_names(job, tmp_path):
    rows = saved(tmp_path, "in.tsv", f"{SAYS_SPAM}\tspam\n{SAYS_SPAM}\tham\n")
    found = json_of("eval", rows, *job, "--columns=a,gold", "--delimiter=tab")
    assert (found["rows"], found["accuracy"]) == (2, 0.5)
