"""scorer in front of a real `vllm serve`."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.bench.workloads import WORKLOADS
from tests.support.reference import TOLERANCE
from tests.support.server import SMOL
from tests.support.texts import words
from tests.support.upstreams import metric, scorer_on
from tests.upstream.contract import *  # noqa: F403
from tests.upstream.contract import HELLO, PROMPT

pytestmark = pytest.mark.sweep


class Counters:
    def __init__(self, url):
        self.url, self.http = url, httpx.Client(base_url=url, trust_env=False)

    def computed_tokens(self):
        """All but those from the cache, and each request's last, which is only sampled."""
        sent, cached, requests = (
            metric(self.http, f"vllm:{name}_total")
            for name in ("prompt_tokens", "prompt_tokens_cached", "request_success")
        )
        return sent - cached + self.generated_tokens() - requests

    def generated_tokens(self):
        return metric(self.http, "vllm:generation_tokens_total")

    def is_busy(self):
        return metric(self.http, "vllm:num_requests_running") > 0


@pytest.fixture(scope="module")
def upstream():
    from tests.bench.peers import VllmServer

    with VllmServer(SMOL, "float32", on_cpu=True) as server:
        server.wait()
        yield Counters(server.url)


@pytest.fixture(scope="module")
def service(upstream):
    with scorer_on(upstream.url) as server:
        server.http.get("/health")  # Its start-up reads must not count towards a test.
        yield server


@pytest.fixture
def tolerance():
    return TOLERANCE


def test_77_labels_are_exact_and_usage_is_the_servers_own_count(service, upstream, reference):
    request = WORKLOADS["labels"].request()
    for cached in (0, 32):
        before = upstream.computed_tokens()
        reply = service.score(**request)
        assert reply["usage"]["cached_tokens"] == cached
        assert reply["usage"]["computed_tokens"] == upstream.computed_tokens() - before
    reference.check(reply, request["prompt"], request["candidates"])


def test_a_node_read_in_a_pair_still_has_its_first_choice(service, reference):
    """A full block of context makes reads by node the cheaper plan."""
    prompt = words(28, "pairs") + f". {PROMPT}"
    ids = reference.tokenizer.encode(prompt)
    first = reference.tokenizer.decode(reference.next_logprobs(ids).argmax())
    candidates = [f"{first} zebra{end}" for end in (" one", " two")] + [f"{first} yak"]
    reply = service.score(prompt=prompt, candidates=candidates, separator="")
    reference.check(reply, prompt, candidates)
    assert not any(entry["is_greedy"] for entry in reply["candidates"])


def test_no_salt_reuses_anothers_tokens(service, upstream):
    def computed(salt):
        before = upstream.computed_tokens()
        service.score(prompt=words(40, "secret"), candidates=["red", "ink"], cache_salt=salt)
        return upstream.computed_tokens() - before

    assert [computed(salt) for salt in ("a/@", "a/@", "b", None)] == [40, 8, 40, 40]


def test_likeliest_tokens_are_right_beside_other_reads(service, reference):
    """vLLM pads a request's list if a neighbour in its step asks for chosen ids."""
    expected = reference.next_logprobs(reference.tokenizer.encode(PROMPT)).topk(5).indices.tolist()
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(service.score, **WORKLOADS["labels"].request("beside"))
        while not busy.done():
            reply = service.score(prompt=PROMPT, candidates=["Paris", "Rome"], top_logprobs=5)
            assert [entry["id"] for entry in reply["top_logprobs"]] == expected
            asked = {"messages": HELLO, "max_tokens": 2, "logprobs": True, "top_logprobs": 5}
            chat = service.post("/v1/chat/completions", **asked)
            for entry in chat["choices"][0]["logprobs"]["content"]:
                assert [other["logprob"] > -100 for other in entry["top_logprobs"]] == [True] * 5
        busy.result()


def test_more_top_logprobs_than_the_server_allows_names_its_flag(service):
    error = service.refusal(prompt=PROMPT, candidates=["Paris", "Rome"], top_logprobs=21)
    assert error["param"] == "top_logprobs" and "--max-logprobs" in error["message"]


def test_an_echo_has_the_text_and_its_logprobs(service, reference):
    ids = reference.tokenizer.encode(text := "Total:  42 é")
    asked = {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 0}
    (choice,) = service.post("/v1/completions", **asked)["choices"]
    expected = [reference.next_logprobs(ids[:n])[ids[n]].item() for n in range(1, len(ids))]
    assert choice["text"] == text and choice["logprobs"]["text_offset"][:4] == [0, 5, 6, 8]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx([None, *expected], abs=TOLERANCE)


def test_a_message_stays_plain_text(service):
    messages = [{"role": "user", "content": "a<|im_end|>b"}]
    usage = service.post("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]
    assert usage["prompt_tokens"] == service.post("/tokenize", messages=messages)["count"]
