"""Overload, deadlines, disconnects, signals and a dying engine, on real processes."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.bench.scaling import request
from tests.support import tiny_models
from tests.support.server import ForkedServer
from tests.support.texts import words
from tests.support.waiting import IN_FLIGHT, QUEUED, abandoned, eventually

SMALL = {"prompt": "Ice is", "candidates": ["cold"]}
ENDLESS = {"prompt": "Once", "max_tokens": 2000, "logit_bias": {"100": 100}}
POISON = " yellow"


def engine_processes(server):
    processes = psutil.Process(server.process.pid).children(recursive=True)
    assert processes
    return processes


@contextmanager
def paused_engine(server):
    """Requests that arrive in the block stay unfinished, however fast the machine is."""
    assert server.url
    engine = engine_processes(server)
    try:
        for process in engine:
            process.suspend()
        yield engine
    finally:
        for process in engine:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def is_idle(server):
    engine = engine_processes(server)
    before = sum(process.cpu_times().user for process in engine)
    time.sleep(0.3)
    return sum(process.cpu_times().user for process in engine) - before < 0.03


def all_gone(processes):
    try:
        return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)
    except psutil.NoSuchProcess:
        return False


CHAT = {
    "messages": [{"role": "user", "content": "Hi"}],
    "max_tokens": 1900,
    "logit_bias": {"100": 100},
}


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        ("tree", "/v1/score/batch", {"items": [request(1500, 4096) for _ in range(20)]}),
        ("portable", "/v1/score", request(60, 4096)),
        ("tree", "/v1/guard", {"text": words(200_000, 0)}),
        ("tree", "/v1/chat/completions", CHAT | {"max_tokens": 8000}),
        ("tree", "/v1/chat/completions", CHAT | {"max_tokens": 8000, "stream": True}),
    ],
    ids=["batch", "portable", "guard", "chat", "stream"],
)
def test_a_client_that_leaves_has_its_work_dropped(engines, name, path, body):
    """Each request is minutes of work, far more than `eventually` waits."""
    server = engines(name)
    with abandoned(server, path, body) as connection:
        eventually(lambda: server.metric(QUEUED) > 0)
        if body.get("stream"):
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
    eventually(lambda: server.metric(IN_FLIGHT) == server.metric(QUEUED) == 0 and is_idle(server))
    assert server.score(**SMALL)["choice"] == "cold"


@pytest.fixture(scope="module")
def doomed(tmp_path_factory):
    """Three services, one for each way to end. Their model gives NaN after one word."""
    from safetensors.torch import load_file, save_file

    folder = tiny_models.tiny_qwen3(tmp_path_factory.mktemp("poisoned"))
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][tiny_models.thinking_tokenizer().encode(POISON)] = float(
        "nan"
    )
    save_file(weights, folder / "model.safetensors")
    limits = ["--max-queued-tokens=1000", "--request-timeout=5", "--json-logs"]
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(
                ForkedServer(folder, "--kv-cache-memory-bytes=100000000", *flags)
            )
            for name, flags in {"limited": limits, "drained": [], "crashed": []}.items()
        }


@pytest.mark.sweep
def test_a_full_service_says_when_to_retry(doomed):
    server = doomed["limited"]
    large = {"prompt": " river" * 990, "candidates": ["bank"]}
    with paused_engine(server), abandoned(server, "/v1/score", large):
        eventually(lambda: server.metric(QUEUED) >= 990)
        response = server.http.post("/v1/score", json=large)
    assert (response.status_code, response.headers.get("retry-after")) == (429, "1")
    assert "--max-queued-tokens" in response.json()["error"]["message"]
    eventually(lambda: server.metric(IN_FLIGHT) == 0)


@pytest.mark.sweep
def test_a_request_has_a_deadline(doomed):
    server = doomed["limited"]
    long = ENDLESS | {"n": 64}
    assert server.refusal("/v1/completions", 504, **long)["code"] == "timeout"
    last_event = server.http.post("/v1/completions", json=long | {"stream": True}).text.split(
        "data: "
    )[-1]
    assert json.loads(last_event)["error"]["code"] == "timeout"
    eventually(lambda: is_idle(server))
    assert [json.loads(line).get("status") for line in server.log.splitlines()].count(504) >= 1


@pytest.mark.sweep
def test_a_nan_is_an_error_and_harms_no_other_request(doomed):
    server = doomed["limited"]
    assert (
        server.refusal(status=500, prompt="Ice is" + POISON, candidates=["a"])["code"]
        == "non_finite_logprob"
    )
    states = server.refusal("/v1/guard/states", 500, text="Ice is" + POISON)
    assert states["code"] == "non_finite_logprob"
    assert server.refusal(status=500, prompt="Ice is" + POISON + " and", candidates=["a b"])
    assert server.score(**SMALL)["candidates"][0]["logprob"] < 0  # It shares their first token.


@pytest.mark.sweep
def test_health_fails_while_the_engine_is_stalled(doomed):
    """With no traffic either. Its deadline of 5 s is also the longest stall that it accepts."""
    server = doomed["limited"]
    eventually(lambda: server.http.get("/health").status_code == 200)
    with paused_engine(server):
        eventually(lambda: server.http.get("/health").status_code == 503)
        assert server.http.get("/health").json()["error"]["code"] == "engine_stalled"
    eventually(lambda: server.http.get("/health").status_code == 200)
    assert server.score(**SMALL)["choice"] == "cold"


@pytest.mark.sweep
def test_sigkill_leaves_no_engine_behind(doomed):
    server = doomed["limited"]
    assert server.url
    engine = engine_processes(server)
    server.process.kill()
    eventually(lambda: all_gone(engine))


def clean_batch(items):
    return {
        "candidates": ["river bank"],
        "items": [{"prompt": f"{n}" + " river" * 2000} for n in range(items)],
    }


@pytest.mark.sweep
def test_sigterm_drains_and_then_exits(doomed):
    server = doomed["drained"]
    with ThreadPoolExecutor(4) as pool:
        with paused_engine(server) as engine:
            batch = clean_batch(12)
            replies = [pool.submit(server.post, "/v1/score/batch", **batch) for _ in range(4)]
            eventually(lambda: server.metric(IN_FLIGHT) == 4)
            server.process.send_signal(signal.SIGTERM)
        assert all("choice" in item for reply in replies for item in reply.result()["data"])
    assert server.process.wait(60) == 0
    eventually(lambda: all_gone(engine))


@pytest.mark.sweep
def test_a_dead_engine_fails_requests_and_ends_the_process(doomed):
    server = doomed["crashed"]
    with ThreadPoolExecutor(2) as pool, paused_engine(server) as engine:
        refusals = [
            pool.submit(server.refusal, "/v1/score/batch", 503, **clean_batch(400)),
            pool.submit(server.refusal, "/v1/completions", 503, **ENDLESS, n=16),
        ]
        eventually(lambda: server.metric(IN_FLIGHT) == 2 and server.metric(QUEUED) > 10_000)
        for process in engine:
            process.kill()
        assert [refusal.result()["code"] for refusal in refusals] == ["engine_dead"] * 2
    assert server.http.get("/health").status_code == 503
    assert server.process.wait(60) == 1 and "engine stopped" in server.log
