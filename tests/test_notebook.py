"""What a Python session needs: a task by its path, ratings, and a model of its own."""

import shutil

import httpx
import psutil
import pytest

import scorer
from scorer.scoring.probabilities import expected_value
from scorer.tasks.files import load_task
from tests.support.jobs import SENTIMENT
from tests.support.stand_in import StandIn


def test_a_task_may_be_a_path(tmp_path):
    path = shutil.copy(SENTIMENT, tmp_path / "mine.toml")
    written = load_task(str(path)).as_data()
    with StandIn() as service, scorer.Client(service.url) as client:
        for task in (path, str(path), "served", "served.toml"):
            client.score(task=task, input={})
        client.batch([{"task": path}], task=path)
        assert service.sent_tasks == [written, written, "served", "served.toml", written]
        assert service.scored[-1] == {"task": written}
        path.write_text("prompt = ")
        for task, cause in ((path, "not valid TOML"), (tmp_path / "absent", "No such file")):
            with pytest.raises(scorer.ScorerError, match=cause) as raised:
                client.score(task=task)
            assert (raised.value.status, raised.value.param) == (400, "task")


def test_only_plain_numbers_have_an_expected_value():
    assert expected_value({"-1": 0.25, " 2.5": 0.5, "+10": 0.25}) == 3.5
    for label in ("nan", "inf", "1e3", "1_0", "٣", "9" * 400, "1,5", ".", "four"):
        assert expected_value({"1": 0.5, label: 0.5}) is None


def test_the_service_gives_expected_values_and_its_tasks(tree):
    task = {"prompt": "{sum} =", "candidates": {"2": "two", "4.5": "4.5", "7": "7"}}
    for score in (
        tree.score(prompt="1 + 1 =", candidates=task["candidates"]),
        tree.score(task=task, input={"sum": "3 + 4"}),
    ):
        p = score["probabilities"]
        assert score["expected_value"] == pytest.approx(2 * p["2"] + 4.5 * p["4.5"] + 7 * p["7"])
    assert "expected_value" not in tree.score(prompt="1 + 1 =", candidates=["2", "two"])
    served = {entry["name"]: entry for entry in tree.http.get("/v1/tasks").json()["data"]}
    assert served["guard"]["labels"] == load_task("guard").candidates


@pytest.mark.sweep
def test_start_serves_a_model_until_the_block_ends():
    model, before = "HuggingFaceTB/SmolLM2-135M-Instruct", set(psutil.Process().children())
    with scorer.start(model, "--kv-cache-memory-bytes=400000000") as client:
        assert client.score("The capital of France is", ["London", "Paris"]).choice == "Paris"
        assert client.score(task=SENTIMENT, input={"review": "Lovely."}).model == model
        url = client._transport.http.base_url
        assert httpx.get(url.join("/v1/tasks")).status_code == 401
    assert set(psutil.Process().children()) <= before
    with pytest.raises(scorer.ScorerError, match="--max-batch-items"):
        scorer.start(model, "--max-batch-items=0")
