"""Task files that the release shipped or fitted give the values that it gave."""

import json
import tomllib

import pytest

from tests.released.stored_files import STORED, assert_as_released, scorer

TASKS = STORED / "tasks"
NAMES = ["fitted-desk.toml", "fitted-guard.toml", "guard.toml"]


def released_for(name):
    cases = map(json.loads, (TASKS / "values.jsonl").read_bytes().splitlines())
    return zip(*((c["input"], c["reply"]) for c in cases if c["task"] == name), strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_task_sent_inline_gives_its_values(tree, name):
    task = tomllib.loads((TASKS / name).read_text())
    inputs, replies = released_for(name)
    assert_as_released([tree.score(task=task, input=row) for row in inputs], list(replies))


@pytest.mark.parametrize("name", NAMES)
def test_a_task_file_gives_its_values_in_a_job(tree, name, tmp_path):
    inputs, replies = released_for(name)
    rows, output = tmp_path / "rows.jsonl", tmp_path / "scores.jsonl"
    rows.write_text("\n".join(map(json.dumps, inputs)))
    done = scorer("batch", rows, "--task", TASKS / name, "-o", output, "--url", tree.url)
    assert done.exit_code == 0, done.output
    assert_as_released(list(map(json.loads, output.read_bytes().splitlines())), list(replies))
