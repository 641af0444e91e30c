"""SIGHUP, and what replies and metrics say of served tasks."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from scorer.errors import ScorerError
from scorer.server.service import Service
from scorer.settings import Settings
from scorer.tasks.files import load_library, load_task
from tests.conftest import SMALL_CACHE
from tests.support import tiny_models
from tests.support.jobs import SENTIMENT, lines_of, run, saved, write_reviews
from tests.support.reference import TOLERANCE
from tests.support.scripted import FITTED_GUARD, CountingEngine, scripted
from tests.support.server import ForkedServer
from tests.support.stand_in import StandIn, reply
from tests.support.waiting import eventually

ASKED = {"task": "mood", "input": {"review": "Lovely."}}
sweep = pytest.mark.sweep


def version(number):
    return f'prompt = "{number}. {{review}} It is"\ncandidates = ["good", "bad"]\n'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloading")
    files = {
        name: saved(folder, name, text) for name, text in (("keys", "old"), ("mood", version(0)))
    }
    flags = f"--task=mood={files['mood']}", f"--api-key-file={files['keys']}"
    with ForkedServer(tiny_models.tiny_qwen3(folder), SMALL_CACHE, *flags) as server:
        eventually(lambda: "Loading the weights" in server.log)
        os.kill(server.process.pid, signal.SIGHUP)  # It must outlive one that comes too early.
        server.api_key, server.files = "old", folder
        eventually(lambda: server.metric('scorer_reloads_total{result="ok"}') == 1)
        yield server


def reload(server, **files):
    before = server.log.lower().count("reloaded")
    for name, text in files.items():
        (server.files / name).write_text(text)
    owner = psutil.Process(server.process.pid)
    for process in (owner, *owner.children()):  # As a signal to the whole group would.
        process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.lower().count("reloaded") > before)


@sweep
def test_100_reloads_under_load(service):
    done = threading.Event()

    def ask(client):
        replies = []
        while not done.is_set():
            batch = client % 2 and service.post("/v1/score/batch", items=[ASKED] * 4)["data"]
            assert len({each["task"]["digest"] for each in batch or ()}) <= 1
            replies += batch or [service.score(**ASKED)]
        return replies

    expected = {}
    with ThreadPoolExecutor(4) as pool:
        asking = pool.map(ask, range(4))
        try:
            for number in range(1, 101):
                reload(service, mood=version(number))
                task = load_task(str(service.files / "mood"))
                expected[task.digest()] = service.score(**ASKED | {"task": task.as_data()})
        finally:
            done.set()
    replies = [each for some in asking for each in some if each["task"]["digest"] in expected]
    assert len({each["task"]["digest"] for each in replies}) > 50
    for each in replies:
        own = expected[each["task"]["digest"]]["probabilities"]
        assert each["probabilities"] == pytest.approx(own, abs=TOLERANCE / 10)


@sweep
def test_keys_and_tasks_change_together_or_not_at_all(service):
    def digest_for(key):
        headers = {"Authorization": f"Bearer {key}"}
        response = httpx.post(f"{service.url}/v1/score", json=ASKED, headers=headers)
        return response.json()["task"]["digest"] if response.is_success else response.status_code

    first = digest_for("old")
    for files in ({"keys": "new", "mood": "prompt = "}, {"keys": "# none", "mood": version("a")}):
        reload(service, **files)
        assert (digest_for("old"), digest_for("new")) == (first, 401)
        assert service.metric("scorer_last_reload_failed") == 1
    assert "not valid TOML" in service.log and "holds no key" in service.log
    reload(service, keys="new")
    assert digest_for("old") == 401 and digest_for("new") not in (first, 401)
    reload(service, keys="old")
    assert service.metric("scorer_last_reload_failed") == 0


def test_a_task_that_could_answer_nothing_replaces_none():
    guard = load_task("guard").without_probe()
    service = Service(Settings(), CountingEngine(), load_library([FITTED_GUARD]))
    with pytest.raises(ScorerError, match=r"Cannot serve guard: .* has no fit"):
        service.with_tasks({"guard": guard})


def test_metrics_count_answers_by_task_and_never_hold_a_users_text(tmp_path):
    tasks = {
        "unsure": version(0) + "[abstain]\nbelow = 0.9\n",
        "sure": version(0),
        "quiz": 'prompt = "Say"\ncandidates_from = "options"\n',
    }
    flags = [f"{name}={saved(tmp_path, name, text)}" for name, text in tasks.items()]
    with scripted(task=(*flags, FITTED_GUARD)) as service:
        given = {"review": "Fine.", "options": ["my secret"]}
        service.post("/v1/score/batch", input=given, items=[{"task": name} for name in tasks] * 2)
        series = 'scorer_guard_checks_total{flagged="true",task="guard"}'
        before = service.metric(series)
        service.post("/v1/guard", text="Hello", threshold=0)
        assert service.metric(series) == before + 1
        for series in (
            'choices_total{choice="good",output="",task="sure"}',
            'choices_total{choice="",output="",task="quiz"}',
            'abstentions_total{output="",reason="unclear",task="unsure"}',
        ):
            assert service.metric(f"scorer_task_{series}") == 2
        assert "secret" not in service.http.get("/metrics").text


def test_a_job_stops_at_a_reply_from_another_digest_and_resumes(tmp_path):
    """As from one replica that has reloaded, while the other lists the task as it was."""
    rows, out = write_reviews(tmp_path / "in.csv", 300), tmp_path / "out.jsonl"
    with StandIn() as service:
        service.tasks = {"mood": load_task(str(SENTIMENT))}
        other = reply(service.logprobs, service.model) | {"task": {"name": "mood", "digest": "0"}}
        service.answer = lambda item, _: "Review 290" in item["input"]["review"] and other
        job = ["batch", rows, "--task=mood", "-o", out, "--url", service.url]
        said = run(*job).stderr
        assert "changed its task mood" in said and "the same command resumes" in said
        service.answer = lambda *_: None
        assert run(*job).exit_code == 0
    assert [(line["row"], line.get("task")) for line in lines_of(out)] == [
        (row, None) for row in range(1, 301)
    ]


def test_a_ranking_names_its_task():
    with scripted() as server:
        listed = {each["name"]: each for each in server.http.get("/v1/tasks").json()["data"]}
        expected = {"name": "rerank", "digest": listed["rerank"]["digest"]}
        assert server.post("/v1/rerank", query="Who?", documents=["She."])["task"] == expected
        assert server.post("/v1/score", queries="Who?", documents="She.")["task"] == expected
