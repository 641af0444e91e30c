"""What a calibration and a fitted job ask of a service, counted by a stand-in engine."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from scorer.client.transport import AsyncTransport
from scorer.engine.interface import HiddenShape
from scorer.predict import task_cache
from scorer.tasks.files import load_task
from tests.evaluation.test_calibration import scorer
from tests.support.scripted import CountingEngine, scripted

WORDS = {"fruit": "apple", "tool": "hammer", "a_big_animal": "whale"}
NAMES = len(WORDS)  # A fit also reads each label's name.


class WordEngine(CountingEngine):
    """Every layer's state is the mean of a fixed vector for each of the last tokens."""

    def __init__(self):
        super().__init__()
        self.info = replace(self.info, hidden=HiddenShape(12, 512, 200))
        self.state_reads = self.label_reads = 0

    async def read(self, query):
        reading = await super().read(query)
        self.state_reads += bool(query.state_requests)
        self.label_reads += not query.state_requests
        vectors = [np.random.default_rng(i).normal(size=512) for i in query.context[-24:]]
        reading.hidden_states = [np.mean(vectors, 0, np.float32, keepdims=True)] * len(
            query.state_requests
        )
        return reading


@pytest.fixture
def service():
    with scripted(WordEngine()) as running:
        yield running


def rows(folder, count, extra=""):
    labels = list(WORDS) * count
    body = "".join(f"{WORDS[label]} {n},{label}\n" for n, label in enumerate(labels[:count]))
    (folder / "rows.csv").write_text(f"text,label\n{body}{extra}")
    return folder / "rows.csv"


def calibrate(service, file, *flags, exit_code=0):
    task, output = file.with_name("task.toml"), file.with_name("fitted.toml")
    assert task.exists() or scorer("init", file, "-o", task).exit_code == 0
    options = ["--task", task, "-o", output, "--url", service.url, "--overwrite", "--json"]
    done = scorer("calibrate", file, *options, *flags)
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout) if done.stdout else done.stderr


def test_labels_that_lag_on_a_sample_are_not_scored_for_the_rest(service, tmp_path):
    summary = calibrate(service, rows(tmp_path, 210))
    assert list(summary["held_out"]) == [summary["method"]] == ["hidden states"]
    assert (service.engine.state_reads, service.engine.label_reads) == (210 + NAMES, 48)


def test_methods_can_be_chosen(service, tmp_path):
    file = rows(tmp_path, 30)
    calibrate(service, file, "--method=hidden")
    assert service.engine.label_reads == 0
    names = list(calibrate(service, file, "--method=temperature")["held_out"])
    assert names[:3] == ["unfitted", "temperature", "temperature, normalize tokens"]
    assert service.engine.state_reads == 30 + NAMES


def test_a_rare_label_switches_no_method_off(service, tmp_path):
    summary = calibrate(service, rows(tmp_path, 60, "zebra,rare\n"))
    tried = set(summary["held_out"])
    assert {"temperature and bias", "wide readout, ridge 1", "hidden states"} <= tried
    assert '"rare" has 1' in " ".join(summary["notes"])


def test_kept_scores_are_not_asked_for_again(service, tmp_path):
    engine, keep = service.engine, f"--scores={tmp_path / 'kept'}"
    first = calibrate(service, rows(tmp_path, 30), keep)
    assert calibrate(service, rows(tmp_path, 30), keep) == first
    calibrate(service, rows(tmp_path, 33), keep)
    assert (engine.state_reads, engine.label_reads) == (33 + NAMES, 33)
    engine.info = replace(engine.info, precision="bfloat16")
    calibrate(service, rows(tmp_path, 33), keep)
    assert engine.state_reads == 2 * (33 + NAMES)


def test_another_file_is_not_taken_for_kept_scores(service, tmp_path):
    sqlite3.connect(tmp_path / "mine.db").execute("CREATE TABLE mine (a)").connection.close()
    for path in (rows(tmp_path, 30), tmp_path / "mine.db"):
        before = path.read_bytes()
        said = calibrate(service, tmp_path / "rows.csv", f"--scores={path}", exit_code=1)
        assert "Cannot keep the scores" in said and path.read_bytes() == before


def test_without_hidden_states_the_other_methods_go_on(service, tmp_path):
    file = rows(tmp_path, 30)
    calibrate(service, file)
    fitted = load_task(str(tmp_path / "fitted.toml")).as_data()
    with scripted() as plain:
        assert plain.refusal(task=fitted, input={"text": "a"})["code"] == "no_hidden_states"
        summary = calibrate(plain, file, "--target-accuracy=0.9")
        assert "cannot read hidden states" in " ".join(summary["notes"])
        assert "temperature and bias" in summary["held_out"]
        assert "cannot read hidden states" in calibrate(plain, file, "--method=hidden", exit_code=1)


def test_a_row_too_long_for_hidden_states_is_not_lost(service, tmp_path):
    summary = calibrate(service, rows(tmp_path, 30, "apple " * 99 + ",fruit\n"))
    assert summary["rows"] == 31 and "because of row 31" in " ".join(summary["notes"])


@pytest.mark.parametrize("forgets", [False, True])
def test_a_job_sends_a_large_task_once(service, tmp_path, monkeypatch, forgets):
    file, sent = rows(tmp_path, 60), []
    calibrate(service, file, "--method=hidden", "--target-accuracy=0.9")
    send = AsyncTransport.send
    monkeypatch.setattr(
        AsyncTransport, "send", lambda self, call: sent.append(call.body) or send(self, call)
    )
    if forgets:
        monkeypatch.setattr(task_cache, "_MOST_TASKS", 0)
    options = ["--task", tmp_path / "fitted.toml", "--url", service.url]
    done = scorer("batch", file, *options, "-o", tmp_path / "out.jsonl")
    assert done.exit_code == 0, done.output
    whole = [isinstance(body["task"], dict) for body in sent if body]
    assert len(whole) > 2 and sum(whole) == (len(whole) // 2 + 1 if forgets else 1)


def test_a_sent_task_is_remembered_only_for_its_key():
    task = {"prompt": "{text}", "candidates": ["a", "b"], "label": "x" * 2**15}
    again = {"task": task_cache.digest_if_large(task), "input": {"text": "a"}}
    with scripted(api_key=("mine", "yours")) as service:
        service.score(task=task, input={"text": "a"})
        service.score(**again)
        service.http.headers["Authorization"] = "Bearer yours"
        assert service.refusal(**again)["code"] == "task_not_remembered"


def test_examples_count_towards_a_requests_cost():
    examples = [{"input": {"text": "word " * 50}, "label": "a"}] * 100
    task = {"prompt": "{text}", "candidates": ["a", "b"], "examples": examples}
    with scripted(WordEngine(), max_request_tokens=20_000) as service:
        for path, body in (
            ("/v1/score/batch", {"items": [{"input": {"text": "a"}}] * 20}),
            ("/v1/score/states", {"inputs": [{"text": "a"}] * 20}),
        ):
            assert service.refusal(path, task=task, **body)["code"] == "too_many_tokens"
        assert service.engine.tokens == 0


def test_the_states_of_an_input_cost_nothing_for_its_candidates():
    task = {"prompt": "{text}", "candidates": [f"{number}{{absent}}" for number in range(2000)]}
    with scripted(WordEngine(), max_expanded_chars=200_000) as service:
        found = service.post("/v1/score/states", task=task, inputs=[{"text": "a"}] * 20)["data"]
        assert [list(entry) for entry in found] == [["states"]] * 20
