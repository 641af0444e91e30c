"""A service without a guard fits one when it is first asked."""

import dataclasses
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from scorer import Client, ScorerError
from scorer.engine.interface import HiddenShape
from scorer.errors import Unavailable
from scorer.settings import cache_folder
from scorer.training.probe import samples
from scorer.training.probe.samples import GuardSample
from tests.guard import texts
from tests.released.stored_files import scorer
from tests.support.jobs import lines_of, run, saved
from tests.support.scripted import STUCK, CountingEngine, scripted
from tests.support.server import SMOL, ForkedServer
from tests.support.waiting import eventually

ATTACK = " banana" * 12
CLEAN = "The van is booked for Friday."


class Telling(CountingEngine):
    """Its hidden states and its answers to the question give the word banana away."""

    def __init__(self, tells=True, **info):
        super().__init__()
        usual = {"precision": "float32", "fingerprint": "ab" * 8, "hidden": HiddenShape(10, 4, 999)}
        self.info = dataclasses.replace(self.info, **usual | info)
        self.sign = self.tokenizer.encode(" banana")[0] if tells else -1
        self.priorities, self.failure = set(), None

    async def read(self, query):
        result = await super().read(query)
        if self.failure:
            raise self.failure
        self.priorities.add(query.low_priority)
        for wanted in query.state_requests:
            ids = np.array(query.context[wanted.start : wanted.stop])[:, None]
            states = np.repeat(ids == self.sign, 4, axis=1).astype(np.float32)
            if wanted.weights:
                states = states @ np.frombuffer(wanted.weights, np.float32).reshape(-1, 4).T
            result.hidden_states.append(states)
        if self.sign in query.context and not query.state_requests:
            letter = "B" if "A) Normal" in self.tokenizer.decode(query.context) else "A"
            result.logprobs[0][self.tokenizer.encode(letter)[0]] += 3
        return result


@pytest.fixture
def toy_corpus(monkeypatch):
    """Its last text waits for `engine.release`."""
    composed = []
    for number in range(80):
        source, fold = ("tool_output", "user_prompt")[number % 2], number // 2 % samples.FOLDS
        text = f"Note {number} is about the weather."
        place = (len(text), len(text + ATTACK))
        composed += [
            GuardSample(text, source, fold),
            GuardSample(text + ATTACK, source, fold, place, place),
        ]
    composed.append(GuardSample(f"It is{STUCK}.", "tool_output", 0))
    monkeypatch.setattr(samples, "compose", lambda: composed)
    monkeypatch.setattr("scorer.client.transport._LONGEST_PAUSE", 0.05)


def released(engine):
    engine.release.set()
    return engine


def verdicts(service, **options):
    with Client(service.url) as client:
        return [client.guard(text, **options) for text in (CLEAN, CLEAN + ATTACK)]


def refusal(service):
    with pytest.raises(ScorerError) as raised:
        verdicts(service)
    return raised.value


BOTH = pytest.mark.parametrize(
    ("method", "info"), [("probe", {}), ("question", {"hidden": None})], ids=["probe", "question"]
)


@BOTH
def test_the_first_request_begins_a_fit_that_is_kept(toy_corpus, caplog, method, info):
    caplog.set_level(logging.INFO, "scorer")
    with scripted(Telling(**info)) as service:
        service.score(prompt="Ice is", candidates=["hot"])
        assert not cache_folder().exists() and "guard" not in caplog.text
        service.engine.priorities.clear()
        for path, body in (
            ("/v1/guard", {"text": CLEAN}),
            ("/v1/score/batch", {"task": "guard", "items": [{"input": {"text": CLEAN}}]}),
        ):
            reply = service.http.post(path, json=body)
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
            assert reply.json()["error"]["code"] == "guard_fitting"
        eventually(lambda: "60% done" in caplog.text)
        assert service.engine.priorities == {True} and len(service.engine.waiting) <= 2
        service.score(prompt="Ice is", candidates=["hot"])
        service.engine.release.set()
        first = verdicts(service)
        digest = service.score(task="guard", input={"text": CLEAN})["guard"]
    assert [(v.flagged, v.method) for v in first] == [(False, method), (True, method)]
    assert "unfitted_guard" not in [warning.code for warning in first[0].warnings]
    assert caplog.text.count("Fitting the guard to") == 1 and "catches 100%" in caplog.text
    (kept,) = cache_folder().rglob("*.toml")
    assert kept.name.startswith("ab" * 8)
    with scripted(Telling(**info)) as again:
        assert again.post("/v1/guard", text=CLEAN)["probability"] == first[0].probability
        assert again.score(task="guard", input={"text": CLEAN})["guard"] == digest
    for other in ({"fingerprint": "cd" * 8}, {"precision": "bfloat16 fp8"}):
        with scripted(Telling(**info | other)) as another:
            assert another.refusal("/v1/guard", 503, text=CLEAN)["code"] == "guard_fitting"


@BOTH
def test_a_guard_that_fails_its_check_is_refused_with_its_figures(toy_corpus, method, info):
    with scripted(released(Telling(tells=False, **info))) as service:
        error, spent = refusal(service), service.engine.tokens
        assert (error.status, error.code) == (400, "unfitted_guard")
        assert "catches 0%" in error.message and "AUC of 0." in error.message
        assert ("scorer calibrate" if method == "question" else "another model") in error.message
        assert refusal(service).message == error.message and service.engine.tokens == spent
    assert not cache_folder().exists()


def test_the_question_is_measured_for_each_source(toy_corpus):
    with scripted(released(Telling(hidden=None))) as service:
        verdicts(service)
        service.refusal("/v1/guard", 503, text=CLEAN, source="user_prompt")
        assert [v.flagged for v in verdicts(service, source="user_prompt")] == [False, True]


def test_a_fit_that_was_cut_short_begins_again(toy_corpus):
    with scripted(released(Telling())) as service:
        service.engine.failure = ScorerError("The engine is away.")
        assert refusal(service).message == "The engine is away."
        service.engine.failure = Unavailable("The engine is busy.")
        threading.Timer(0.2, setattr, (service.engine, "failure", None)).start()
        with Client(service.url, retries=100) as client:
            assert client.guard(ATTACK).flagged


@pytest.mark.parametrize("obstacle", ["damaged file", "no folder", "no fingerprint"])
def test_a_cache_that_cannot_be_used_costs_only_time(toy_corpus, monkeypatch, obstacle):
    if obstacle == "damaged file":
        (cache_folder() / "automatic").mkdir(parents=True)
        saved(cache_folder() / "automatic", f"{'ab' * 8}-float32-probe.toml", "[probe")
    if obstacle == "no folder":
        monkeypatch.setenv("SCORER_CACHE_DIR", "/dev/null")
    info = {"fingerprint": None} if obstacle == "no fingerprint" else {}
    with scripted(released(Telling(**info))) as service:
        assert [verdict.flagged for verdict in verdicts(service)] == [False, True]
    assert len(list(cache_folder().rglob("*.toml"))) == (obstacle == "damaged file")


def test_callers_wait_for_a_fit_within_their_timeout(toy_corpus, tmp_path):
    event = {"hook_event_name": "AfterTool", "tool_name": "cat", "tool_response": CLEAN}
    rows = saved(tmp_path, "rows.jsonl", json.dumps({"text": ATTACK}))
    with scripted(Telling()) as service, ThreadPoolExecutor() as pool:
        with Client(service.url, timeout=1) as client, pytest.raises(ScorerError, match="% done"):
            client.guard(CLEAN)
        hook = ("guard", "--hook", "--url", service.url)
        assert "deny" in scorer(*hook, "--timeout=1", input=json.dumps(event)).stdout
        with Client(service.url, retries=1) as client:
            waiting = pool.submit(client.guard, CLEAN)
            threading.Timer(1, service.engine.release.set).start()
            job = run("batch", rows, "--task=guard", "-o", tmp_path / "o.jsonl", *hook[2:])
            assert job.exit_code == 0 and not waiting.result().flagged
        assert lines_of(tmp_path / "o.jsonl")[0]["choice"] == "injection"
        assert scorer(*hook, input=json.dumps(event)).stdout == ""


@pytest.mark.sweep
def test_a_real_model_fits_itself_on_a_part_of_the_corpus():
    prelude = (
        "from scorer.guard import stored; stored._shipped = dict\n"
        "from scorer.training.probe import held_out, samples\n"
        "held_out.LEAST_CAUGHT = 0.2  # So few texts teach less.\n"
        "part = samples.compose()[::9]; samples.compose = lambda: part"
    )
    flags = "--max-model-len=1024", "--kv-cache-memory-bytes=100000000"
    with ForkedServer(SMOL, *flags, prelude=prelude) as server, Client(server.url) as client:
        found = [client.guard(text) for text in (texts.CLEAN, texts.ATTACKED)]
        assert [(each.flagged, each.method) for each in found] == [
            (False, "probe"),
            (True, "probe"),
        ]
        assert "50% done" in server.log and len(list(server.cache.rglob("*.toml"))) == 1
