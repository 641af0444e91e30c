"""A service keeps its tasks' texts to itself, and jobs by name do without them."""

import json

import pytest

from scorer.tasks.files import load_task
from tests.support.jobs import SENTIMENT, cells_of, holds, numbers_in, run, saved, write_reviews
from tests.support.made_up import MadeUpModel
from tests.support.scripted import scripted
from tests.support.server import SMOL
from tests.support.stand_in import StandIn

TASKS = {
    "desk": f"""
        prompt = "PRIVATE rules.\\n\\nNote: {{note}}\\nDesk:"
        candidates = {{ pay = "PRIVATE pay", it = ["PRIVATE computers", "it"], hr = "people" }}
        label = "gold"
        examples = [{{ input.note = "PRIVATE: Ada is ill", label = "hr" }}]
        abstain.below = 0.6
        fit = {{ model = "{SMOL}", temperature = 7.654321 }}
    """,
    "pick": 'prompt = "PRIVATE {note}"\ncandidates_from = ["one", "two"]\nlabel = "gold"',
    "pair": 'prompt = "PRIVATE {note}:"\ncandidates = ["{one}", "{two}"]\nlabel = "gold"',
    "ask": """
        candidates = ["pay", "it", "hr"]
        label = "gold"
        question = { state = "{note}", instructions = "PRIVATE?", descriptions.it = "PRIVATE" }
    """,
}
ROWS = "note,one,two,gold\nprivate:  ada is ILL,hr,it,hr\n" + "".join(
    f"Note {n},{gold},{other},{gold}\n"
    for n, (gold, other) in enumerate([("pay", "it"), ("it", "hr"), ("hr", "pay")] * 4)
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def service(folder):
    flags = [f"{name}={saved(folder, f'{name}.toml', text)}" for name, text in TASKS.items()]
    saved(folder, "rows.csv", ROWS)
    with scripted(MadeUpModel(), task=flags) as running:
        yield running


def test_the_list_has_no_text_of_a_task(service, folder):
    listed = service.http.get("/v1/tasks")
    assert "private" not in listed.text.lower() and "7.654321" not in listed.text
    desk = next(entry for entry in listed.json()["data"] if entry["name"] == "desk")
    assert (desk["labels"], desk["columns"]) == (["pay", "it", "hr"], ["note"])
    assert desk["digest"] == load_task(str(folder / "desk.toml")).digest()


@pytest.mark.parametrize("name", TASKS)
def test_a_name_gives_what_its_file_does(service, folder, name, tmp_path):
    def results(task, output):
        job = [folder / "rows.csv", "--task", task, "--url", service.url]
        assert run("batch", *job, "-o", tmp_path / output).exit_code == 0
        figures = run("eval", *job, "--json", "--report", tmp_path / "report.html")
        compared = run("compare", *job, "--task", folder / "ask.toml", "--json")
        assert figures.exit_code == compared.exit_code == 0, figures.output + compared.output
        comparison = json.loads(compared.stdout)
        del comparison["first"]["task"]
        return cells_of(tmp_path / output), json.loads(figures.stdout), comparison

    by_file = results(folder / f"{name}.toml", "file.csv")
    assert results(name, "name.csv") == by_file
    assert by_file[1]["examples_left_out"] == (name == "desk")


def test_calibrate_asks_for_the_file(service, folder, tmp_path):
    job = ["calibrate", folder / "rows.csv", "--task=desk", "-o", tmp_path / "fitted.toml"]
    assert "Give the task's file" in run(*job, "--url", service.url).stderr


def test_a_job_stops_when_the_name_gets_another_task(tmp_path):
    rows, out = write_reviews(tmp_path / "in.csv", 300), tmp_path / "out.jsonl"
    with StandIn() as service:
        service.tasks = {"mood": load_task(str(SENTIMENT))}
        other = load_task(saved(tmp_path, "other.toml", SENTIMENT.read_text().replace(":", ";")))
        service.fault = lambda items: holds(items, 290) and service.tasks.update(mood=other)
        job = ["batch", rows, "--task=mood", "-o", out, "--url", service.url]
        assert "changed its task mood" in run(*job).stderr
        assert len(numbers_in(out)) < 290 and "another task" in run(*job).stderr
