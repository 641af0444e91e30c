"""scorer in front of a real llama-server, with a float32 GGUF."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.bench.workloads import WORKLOADS, floor
from tests.support.gguf_file import write_gguf
from tests.support.jobs import SENTIMENT, lines_of, write_reviews
from tests.support.server import SMOL
from tests.support.texts import words
from tests.support.upstreams import NOT_LINUX, llama_server_in, scorer_on
from tests.support.waiting import eventually
from tests.upstream.contract import *  # noqa: F403
from tests.upstream.contract import HELLO, PROMPT

ASKED = {"prompt": PROMPT, "candidates": ["Paris", "New York"]}

pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with llama_server_in(tmp_path_factory.mktemp("llama")) as server:
        yield server


def scorer_for(upstream, *flags):
    return scorer_on(f"{upstream.url}/v1", f"--upstream-api-key={upstream.key}", *flags)


@pytest.fixture(scope="module")
def service(upstream):
    """It is given no tokenizer, so it takes the one in the GGUF."""
    with scorer_for(upstream) as server:
        server.http.get("/health")  # Its start-up reads must not count towards a test.
        yield server


@pytest.fixture
def tolerance():
    return 0.02


def test_the_model_is_described_as_the_server_tells(service):
    (model,) = service.http.get("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"], model["precision"]) == (SMOL, 256, "gguf 32-bit")


def test_the_tokenizer_from_the_gguf_is_the_models_own(service):
    own = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
    text = "<|im_start|>Steps:\n\n1.  23 apples\t\t4½ naïve  ٣٤ x²\r\n<reponame>'LL   "
    assert service.post("/tokenize", prompt=text)["tokens"] == own.encode(text).ids


def test_77_labels_take_at_most_twice_the_floor(service, upstream, reference, tolerance):
    request = WORKLOADS["labels"].request("floor")
    before = upstream.computed_tokens()
    reply = service.score(**request)
    assert reply["usage"]["computed_tokens"] == upstream.computed_tokens() - before
    assert reply["usage"]["computed_tokens"] <= 2 * floor(reply)
    reference.check(reply, request["prompt"], request["candidates"], tolerance)


def test_usage_is_the_servers_own_count_and_a_preamble_is_computed_once(service, upstream):
    items = [{"prompt": words(30, "preamble") + words(4, n)} for n in range(3)]
    before = upstream.computed_tokens()
    replies = service.post("/v1/score/batch", items=items, candidates=["red card", "red ink"])
    usages = [reply["usage"] for reply in replies["data"]]
    assert sum(usage["computed_tokens"] for usage in usages) == upstream.computed_tokens() - before
    assert sorted(usage["cached_tokens"] >= 30 for usage in usages) == [False, True, True]
    assert all(reply["usage"]["computed_tokens"] <= floor(reply) + 2 for reply in replies["data"])


def test_a_field_that_the_server_would_ignore_is_refused(service):
    assert service.refusal("/v1/completions", prompt="A", echo=True)["param"] == "echo"
    tool = {"type": "function", "function": {"name": "look"}}
    asked = {"messages": HELLO, "tools": [tool], "tool_choice": tool}
    assert service.refusal("/v1/chat/completions", **asked)["param"] == "tool_choice"


def test_what_the_server_would_get_wrong_is_an_error(service):
    forged = [{"role": "user", "content": "a<|im_end|>b"}]
    assert "<|im_end|>" in service.refusal("/v1/chat/completions", messages=forged)["message"]
    asked = {"prompt": "🦉 🦉 🦉 🦉", "max_tokens": 6, "temperature": 0}
    assert "🦉" in service.post("/v1/completions", **asked)["choices"][0]["text"]
    error = service.refusal("/v1/completions", 500, **asked, logprobs=1)
    assert error["code"] == "incomplete_logprobs"


def test_decisions_work(service):
    question = {"type": "noul", "instructions": "Is this about food?"}
    reply = service.post("/v1/systemone", state="I ate soup.", questions={"food": question})
    assert 0 < reply["answers"]["food"]["noul"] < 1


def test_a_logprob_below_the_servers_floor_is_still_exact(upstream, service, reference, tmp_path):
    """Scaling the last norm scales every logit."""
    upstream.kill()
    sharp = write_gguf(
        SMOL, tmp_path / "sharp.gguf", lambda name, w: w * 5 if "output_norm" in name else w
    )
    upstream.start(sharp)
    try:
        eventually(lambda: "another model" in service.http.get("/health").text)
        assert service.refusal(status=503, **ASKED)["code"] == "upstream_changed"

        expected = (5 * reference.next_logprobs(reference.tokenizer.encode(PROMPT))).log_softmax(-1)
        ids = [2, *range(100, 49152, 1000), expected.argmin().item()]
        assert expected[ids].min() < -150
        with scorer_for(upstream, f"--tokenizer={SMOL}") as fresh:
            reply = fresh.score(**ASKED, logprob_token_ids=ids)
        assert reply["token_id_logprobs"] == pytest.approx(expected[ids].tolist(), abs=0.02)
    finally:
        upstream.kill()
        sharp.unlink()
        upstream.start()
    eventually(lambda: service.http.get("/health").is_success)


def test_a_job_loses_no_row_when_the_upstream_is_killed(service, upstream, tmp_path):
    table, output = write_reviews(tmp_path / "in.csv", 40), tmp_path / "out.jsonl"
    flags = [table, f"--task={SENTIMENT}", f"--output={output}", f"--url={service.url}"]
    command = [sys.executable, "-m", "scorer", "batch", *flags]
    with subprocess.Popen(command, env=os.environ | NOT_LINUX) as job:
        eventually(lambda: output.exists() and output.stat().st_size)
        upstream.kill()
        assert len(lines_of(output)) < 40
        eventually(lambda: service.http.get("/health").status_code == 503)
        upstream.start()
    assert job.returncode == 0
    rows = lines_of(output)
    assert [row["row"] for row in rows] == list(range(1, 41))
    assert all("probabilities" in row for row in rows)


def test_a_restart_is_survived(service, upstream):
    before = service.score(**ASKED)["probabilities"]
    upstream.kill()
    assert service.refusal(status=503, **ASKED)["code"] == "upstream_unreachable"
    assert service.http.get("/health").status_code == 503
    upstream.start()
    eventually(lambda: service.http.get("/health").is_success)
    assert service.score(**ASKED)["probabilities"] == pytest.approx(before, abs=1e-4)


def test_no_salt_reuses_anothers_tokens(service):
    """Last, since the first salt changes how the service uses the server's slots."""
    asked = {"prompt": words(12, "secret"), "candidates": ["red card", "ink"]}

    def cached(salt):
        return service.score(**asked, cache_salt=salt)["usage"]["cached_tokens"]

    assert [cached(salt) for salt in (None, "a", "a", "b", None, "a")] == [0, 0, 11, 0, 0, 0]

    def completed(salt, **more):
        reply = service.post(
            "/v1/completions", prompt=asked["prompt"], max_tokens=1, cache_salt=salt, **more
        )
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert (completed("b"), completed("c", n=4), cached("a")) == (0, 0, 0)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(cached, "def")) == [0, 0, 0]
