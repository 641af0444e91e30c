"""One service, in front of a server that misbehaves on cue."""

import json
import threading
import time

import pytest

from tests.support.scripted_vllm import logprob
from tests.support.texts import intent_labels, words
from tests.support.upstreams import scorer_on
from tests.support.waiting import IN_FLIGHT, QUEUED, abandoned, eventually

ASKED = {"prompt": "The capital of France is", "candidates": ["Paris", "New York"]}
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}

pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def running(scripted_server):
    flags = "--upstream-api-key=operator", "--upstream-max-reads=3", "--upstream-timeout=2"
    with scorer_on(scripted_server.url, *flags, api_key="caller") as server:
        yield server


@pytest.fixture
def service(running, scripted):
    """Each test begins with a service that has recovered by itself from the one before."""
    eventually(lambda: running.http.get("/health").is_success)
    scripted.seen.clear()
    return running


def on_reads(outcome):
    return lambda path, body: outcome() if path == "/v1/completions" else None


def test_only_the_operators_key_and_known_fields_are_sent(service, scripted):
    service.score(**ASKED)
    service.post("/v1/chat/completions", **CHAT, model="other", seed=3, cache_salt="mine")
    assert {headers["Authorization"] for _, _, headers in scripted.seen} == {"Bearer operator"}
    assert "caller" not in repr(scripted.seen) and "mine" not in repr(scripted.seen)
    (chat,) = (body for path, body, _ in scripted.seen if "chat" in path)
    assert chat.items() >= (CHAT | {"model": scripted.card["id"], "seed": 3}).items()
    ids = service.post("/tokenize", **CHAT)["tokens"]
    assert chat["cache_salt"] and chat["kv_transfer_params"] == {"prompt_token_ids": ids}

    scripted.seen.clear()
    image = {"type": "image_url", "image_url": {"url": f"{scripted.url}/cat.png"}}
    service.refusal("/v1/chat/completions", messages=[{"role": "user", "content": [image]}])
    service.refusal("/v1/chat/completions", **CHAT, id_slot=0)
    service.refusal(**ASKED, upstream=scripted.url)
    assert service.http.post("/v1/chat/completions", headers={"Authorization": "x"}).is_error
    assert not scripted.seen


def test_a_chat_passes_admission(service, scripted):
    asked = {"prompt": [[5]] * 8, "n": 128, "max_tokens": 500, "logprobs": 20}
    assert "--max-" in service.refusal("/v1/completions", **asked)["message"]
    assert not scripted.seen


def test_usage_is_what_the_server_reports(service, scripted):
    usage = service.score(**ASKED)["usage"]
    sent = [len(body["prompt"]) for _, body, _ in scripted.seen]
    assert (usage["computed_tokens"], usage["cached_tokens"]) == (sum(sent) - len(sent), 1)


def test_reads_are_bounded_and_a_batch_does_not_shut_others_out(service, scripted):
    lock, counts = threading.Lock(), [0]

    def slowly():
        for change in (1, -1):
            with lock:
                counts.append(counts[-1] + change)
            time.sleep(0.01 * (change > 0))

    scripted.fault = on_reads(slowly)
    items = [{"prompt": words(3, n)} for n in range(1000)]  # Far more than the test waits for.
    whole = service.post("/v1/score/batch", items=items[:30], candidates=intent_labels(3))
    assert len(whole["data"]) == 30
    before = len(counts)
    with abandoned(service, "/v1/score/batch", {"items": items, "candidates": intent_labels(9)}):
        eventually(lambda: len(counts) > before + 100)
        service.score(**ASKED)
        assert service.metric(QUEUED) > len(items)
        most = max(counts)
    eventually(lambda: service.metric(IN_FLIGHT) == counts[-1] == 0)
    assert most == 3


def test_a_full_upstream_gives_429_and_is_still_healthy(service, scripted):
    scripted.fault = lambda path, body: 429
    for path, body in (("/v1/score", ASKED), ("/v1/chat/completions", CHAT | {"stream": True})):
        response = service.http.post(path, json=body)
        assert response.status_code == 429 and response.headers["retry-after"]
    assert service.http.get("/health").is_success


@pytest.mark.parametrize(
    "outcome", [lambda: 500, lambda: 401, lambda: "drop", lambda: time.sleep(2.5)]
)
def test_reads_that_fail_give_503_and_an_honest_health(service, scripted, outcome):
    scripted.fault = on_reads(outcome)  # Its own /health goes on saying that all is well.
    service.refusal("/v1/score/batch", status=503, items=[ASKED])
    eventually(lambda: service.http.get("/health").status_code == 503)
    assert "127.0.0.1" not in service.http.get("/health").text


def test_a_chat_that_waits_fails_once_the_upstream_is_seen_to_be_down(service, scripted):
    over = threading.Event()

    def hang(path, body):
        if "chat" in path:
            scripted.fault = lambda path, body: 503
            over.wait(60)

    scripted.fault = hang
    service.refusal("/v1/chat/completions", status=503, **CHAT)
    over.set()


@pytest.mark.parametrize("ending", [b"", b'data: {"error": {"message": "Died."}}\n\n'])
def test_a_stream_that_breaks_ends_with_an_error(service, scripted, ending):
    event = {"choices": [{"delta": {"content": "a\u2028b"}}]}
    scripted.stream = [b"data: %s\r\n\r\n" % json.dumps(event, ensure_ascii=False).encode(), ending]
    text = service.http.post("/v1/chat/completions", json=CHAT | {"stream": True}).text
    first, last = (json.loads(line.removeprefix("data: ")) for line in text.split("\n\n")[:-1])
    assert first == event and last["error"]["code"].startswith("upstream_")


def answer_chats(scripted, own, others):
    """With the token 7 twice, whose logprob is `own`."""
    top = [{"token": f"token_id:{i}", "logprob": value} for i, value in ({7: own} | others).items()]
    choice = {"index": 0, "logprobs": {"content": [top[0] | {"top_logprobs": top}] * 2}}
    scripted.edit = lambda body, reply: "messages" in body and reply.update(choices=[choice])


def alternatives(service, **asked):
    (choice,) = service.post("/v1/chat/completions", **asked)["choices"]
    return [[o["logprob"] for o in e["top_logprobs"]] for e in choice["logprobs"]["content"]]


def test_a_chats_padded_list_is_read_again_or_is_an_error(service, scripted):
    asked = CHAT | {"logprobs": True, "top_logprobs": 2}
    answer_chats(scripted, -0.5, {0: -9999.0})
    ids = service.post("/tokenize", **CHAT)["tokens"]
    assert alternatives(service, **asked) == [[-0.5, logprob(p, 20)] for p in (ids, [*ids, 7])]
    shaped = asked | {"response_format": {"type": "json_object"}}
    assert service.refusal("/v1/chat/completions", 500, **shaped)["code"] == "incomplete_logprobs"


def test_a_chats_floors_are_left_out_only_under_a_grammar(service, scripted):
    asked = CHAT | {"logprobs": True, "top_logprobs": 2}
    answer_chats(scripted, -0.5, {0: -9999.0, 1: -9999.0})
    assert alternatives(service, **asked, response_format={"type": "json_object"}) == [[-0.5]] * 2
    assert "floor" in service.refusal("/v1/chat/completions", 500, **asked)["message"]
    answer_chats(scripted, -3.4e38, {20: -1.0, 21: -2.0})
    assert "floor" in service.refusal("/v1/chat/completions", 500, **asked)["message"]


def test_a_floor_is_never_a_logprob(service, scripted):
    scripted.logprob = lambda prompt, token: -9999.0 if token == 21 else logprob(prompt, token)
    error = service.refusal(status=500, **ASKED, logprob_token_ids=[21])
    assert "floor" in error["message"]


def test_a_padded_list_of_likeliest_tokens_is_read_again(service, scripted):
    expected = service.score(**ASKED, top_logprobs=4)["top_logprobs"]

    def pad(body, reply):
        if body.get("logprobs") == 4:
            reply["choices"][0]["logprobs"]["top_logprobs"] = [
                {"token_id:7": -0.5, "token_id:0": -9999.0}
            ]

    scripted.edit = pad
    assert service.score(**ASKED, top_logprobs=4)["top_logprobs"] == expected


@pytest.mark.parametrize("change", ["name", "weights"])
def test_another_model_stops_scoring_until_the_first_is_back(service, scripted, change):
    if change == "name":
        scripted.card = scripted.card | {"id": "other"}
    else:
        scripted.fault = lambda path, body: "drop"
        eventually(lambda: service.http.get("/health").is_error)
        scripted.logprob = lambda prompt, token: logprob(prompt, token) - 0.3
        scripted.fault = lambda path, body: None
    eventually(lambda: "upstream_changed" in service.http.get("/health").text)
    assert "another model" in service.refusal(status=503, **ASKED)["message"]
    service.refusal("/v1/chat/completions", status=503, **CHAT)
    scripted.reset()
    eventually(lambda: service.http.get("/health").is_success)
    service.score(**ASKED)
