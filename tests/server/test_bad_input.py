"""Bad requests get a 4xx that names the field, and never reach the engine."""

import gzip
import json

import pytest
import zstandard

GOOD = {"prompt": "The capital of France is", "candidates": ["Paris", "London"]}
READS = 'scorer_reads_total{path="tree"}'


def chat(content, **fields):
    return {"prompt": None, "messages": [{"role": "user", "content": content}], **fields}


@pytest.mark.parametrize(
    ("change", "param", "said"),
    [
        ({"candidate": ["a"]}, "candidate", ["Did you mean `candidates`"]),
        ({"candidates": None}, "candidates", ["required"]),
        ({"candidates": []}, "candidates", ["at least one"]),
        ({"candidates": ["a", ""]}, "candidates", ["candidates[1]", "empty"]),
        ({"candidates": {"yes": []}}, "candidates", ['"yes"']),
        ({"candidates": ["a", 2]}, "candidates[1]", ["str"]),
        (
            {"candidates": {"a": "Paris", "b": ["Rome", "Paris"]}},
            "candidates",
            ['"a", "b"', "same tokens"],
        ),
        ({"candidates": [str(n) for n in range(4097)]}, "candidates", ["4,097", "4,096"]),
        ({"candidates": [f"{n:017}" for n in range(4000)]}, "candidates", ["65,536"]),
        ({"candidates": ["word " * 1_000_000]}, "candidates", ["65,536"]),
        (
            {"candidates": list(map(str, range(4000))), "separator": "x " * 5000},
            "candidates",
            ["65,536"],
        ),
        (
            {"candidates": ["New York", "New Delhi"], "mode": "first_token"},
            "candidates",
            ['"New York", "New Delhi"'],
        ),
        ({"prompt": None}, "prompt", ["exactly one"]),
        ({"messages": [{"role": "user", "content": "Hi"}]}, "prompt", ["exactly one"]),
        ({"prompt": "word " * 1_000_000}, "prompt", ["2048"]),
        ({"mode": "first"}, "mode", ["first"]),
        ({"mode": "first_token", "eos": True}, "eos", ["first_token"]),
        ({"mode": "first_token", "normalize": "chars"}, "normalize", ["first_token"]),
        ({"normalize": "tokens", "candidates": {"y": ["a", "b"]}}, "normalize", ['"y"']),
        ({"normalize": "chars", "candidates": ["\n", " a"]}, "normalize", ["whitespace"]),
        ({"temperature": 0}, "temperature", ["is 0", "> 0"]),
        ({"temperature": "1"}, "temperature", ["float"]),
        ({"top_logprobs": 129}, "top_logprobs", ["129", "128"]),
        ({"logprob_token_ids": [49152]}, "logprob_token_ids", ["49152", "49151"]),
        ({"logprob_token_ids": [-1]}, "logprob_token_ids[0]", ["-1"]),
        ({"chat_template_kwargs": {"a": 1}}, "chat_template_kwargs", ["raw"]),
        ({"prompt": None, "messages": []}, "messages", ["empty"]),
        (
            {"prompt": None, "messages": [{"role": "robot", "content": ""}]},
            "messages[0].role",
            ["robot"],
        ),
        (chat(None), "messages[0].content", ["required"]),
        (chat("<" * 4_000_000), "messages", ["2048"]),
        (
            {"prompt": None, "messages": chat("")["messages"] * 100_000},
            "messages",
            ["100,000 entries", "2048"],
        ),
        (
            chat([{"type": "image_url", "image_url": {"url": "x"}}]),
            "messages[0].content[0]",
            ["reads only text"],
        ),
        (
            chat("Hi", chat_template_kwargs={"chat_template": "x"}),
            "chat_template_kwargs",
            ["cannot set"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(tree, change, param, said):
    reads = tree.metric(READS)
    error = tree.refusal(**GOOD | change)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert all(part in error["message"] for part in said), error["message"]
    assert tree.metric(READS) == reads


@pytest.mark.parametrize(
    ("body", "encoding", "status", "said"),
    [
        (b"", "identity", 400, "empty"),
        (b"{", "identity", 400, "JSON"),
        (b"[]", "identity", 400, "object"),
        (b'{"prompt": "\xff"}', "identity", 400, "UTF-8"),
        (b'{"prompt": "\\ud800"}', "identity", 400, "surrogate"),
        (b'{"temperature": NaN}', "identity", 400, "JSON"),
        (b'{"temperature": 1e999}', "identity", 400, "range"),
        (b"[" * 65 + b"1" + b"]" * 65, "identity", 400, "64"),
        (b"[" * 65 + b"]" * 65, "identity", 400, "64"),
        (b"[" * 100_000 + b"]" * 100_000, "identity", 400, "64"),
        (b" " * (8 * 2**20 + 1), "identity", 413, "8,388,608"),
        (gzip.compress(b" " * 2**26, 1), "gzip", 413, "8,388,608"),
        (zstandard.compress(b" " * 2**26), "zstd", 413, "8,388,608"),
        (b"plain", "gzip", 400, "gzip"),
        (b"plain", "zstd", 400, "zstd"),
        (b"plain", "br", 415, "br"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_body_is_explained(tree, body, encoding, status, said):
    response = tree.http.post("/v1/score", content=body, headers={"content-encoding": encoding})
    assert response.status_code == status
    assert said in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("zstd", zstandard.compress),
        ("identity", lambda b: b"\xef\xbb\xbf" + b),
    ],
)
def test_compressed_bodies_and_a_bom_are_read(tree, encoding, pack):
    response = tree.http.post(
        "/v1/score", content=pack(json.dumps(GOOD).encode()), headers={"content-encoding": encoding}
    )
    assert response.json()["choice"] == "Paris"


def test_a_chunked_body_is_limited_too(tree):
    assert tree.http.post("/v1/score", content=(b" " * 2**20 for _ in range(9))).status_code == 413


def test_too_many_batch_items(tree):
    error = tree.refusal("/v1/score/batch", items=[GOOD] * 1025)
    assert error["param"] == "items" and "1,025" in error["message"] and "1,024" in error["message"]


def test_unknown_routes_use_the_envelope(tree):
    assert "/v1/nothing" in tree.refusal("/v1/nothing", 404)["message"]
    assert "POST" in tree.refusal("/health", 405)["message"]


def test_any_model_name_is_accepted(tree):
    assert tree.score(**GOOD, model="gpt-4")["model"] == tree.model


def test_a_strict_service_answers_only_to_its_own_name(gpt2):
    assert gpt2.refusal(status=404, **GOOD, model="gpt-4")["code"] == "model_not_found"
    assert gpt2.http.get("/v1/models").json()["data"][0]["id"] == gpt2.model


def test_messages_need_a_chat_template(gpt2):
    assert gpt2.refusal(**GOOD | chat("Hi"))["code"] == "no_chat_template"
