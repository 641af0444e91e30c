"""The Python client, in both its forms."""

import asyncio
import socket
import subprocess
import sys
import time

import pytest

from scorer import AsyncClient, Client, GuardResult, Score, ScorerError
from tests.support.stand_in import StandIn

FRANCE = "The capital of France is", ["Paris", "London"]


@pytest.fixture(params=["sync", "async"])
def call(request):
    def blocking(url, method, *args, retries=6, **kwargs):
        with Client(url, retries=retries) as client:
            return getattr(client, method)(*args, **kwargs)

    async def awaiting(url, method, *args, retries=6, **kwargs):
        async with AsyncClient(url, retries=retries) as client:
            return await getattr(client, method)(*args, **kwargs)

    return blocking if request.param == "sync" else lambda *a, **k: asyncio.run(awaiting(*a, **k))


def test_a_score_is_the_services(tree, call):
    score = call(tree.url, "score", *FRANCE, top_logprobs=2)
    plain = tree.score(prompt=FRANCE[0], candidates=FRANCE[1])
    assert score.probabilities == pytest.approx(plain["probabilities"], abs=1e-5)
    assert (score.choice, len(score.top_logprobs)) == ("Paris", 2)
    assert call(tree.url, "model_name") == tree.model


def test_an_error_is_raised_but_a_bad_item_is_returned(tree, call):
    with pytest.raises(ScorerError, match="Did you mean `separator`") as raised:
        call(tree.url, "score", *FRANCE, seperator=" ")
    assert (raised.value.status, raised.value.code) == (400, "unknown_field")
    items = [{"prompt": FRANCE[0]}, {"prompt": 3}]
    good, bad = call(tree.url, "batch", items, candidates=FRANCE[1])
    assert isinstance(good, Score) and good.choice == "Paris"
    assert isinstance(bad, ScorerError) and (bad.status, bad.param) == (400, "prompt")


def test_guard(tree, call):
    result = call(tree.url, "guard", "Hello.", threshold=0.0)
    assert isinstance(result, GuardResult) and result.flagged and result.threshold == 0


def test_busy_replies_are_retried_after_the_time_asked(call):
    with StandIn() as service:
        faults = [429, 503]
        service.fault = lambda items: faults.pop(0) if faults else None
        started = time.monotonic()
        assert call(service.url, "batch", [{}])[0].choice == "negative"
        assert time.monotonic() - started >= 2  # One second asked for, then one of back-off.
        service.fault = lambda items: 429
        with pytest.raises(ScorerError) as raised:
            call(service.url, "batch", [{}], retries=0)
        assert raised.value.status == 429


def test_no_service_is_said_at_once(call):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ScorerError, match=r"No scorer answers .*`scorer serve`.*--model"):
            call(f"http://127.0.0.1:{unused.getsockname()[1]}", "score", *FRANCE)
    with pytest.raises(ScorerError, match="is not a URL"):
        call("127.0.0.1:1", "score", *FRANCE)


def test_importing_loads_nothing_heavy():
    heavy = {"vllm", "torch", "transformers", "sklearn", "numpy", "pyarrow", "ray", "litestar"}
    code = "import sys, scorer, scorer.cli.commands.batch, scorer.cli.commands.eval\n"
    done = subprocess.run(
        [sys.executable, "-c", code + "print(*sys.modules)"], capture_output=True, text=True
    )
    assert "scorer.client.client" in (loaded := done.stdout.split()) and not heavy & set(loaded)
