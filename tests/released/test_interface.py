"""What the docs of a release showed still works. `openapi/` holds the routes and their fields."""

import re

import httpx
import pytest

from scorer import Client, GuardResult, Score, ScorerError
from tests.released.stored_files import scorer

ICE = {"prompt": "Ice is", "candidates": ["hot", "cold"]}


def test_the_client_takes_every_field_as_a_keyword(tree):
    fields = {
        **{"mode": "sequence", "separator": " ", "eos": False, "normalize": "none"},
        **{"temperature": 2.0, "top_logprobs": 2, "logprob_token_ids": [5], "model": tree.model},
        **dict.fromkeys(["messages", "chat_template_kwargs", "task", "input"]),
    }
    with Client(tree.url) as client:
        single = client.score(**ICE, **fields)
        first, refused = client.batch([{}, {"candidates": []}], **ICE, **fields)
        assert isinstance(client.guard("Hello."), GuardResult)
        assert client.model_name() == tree.model
    for score in (single, first):
        assert isinstance(score, Score)
        assert (len(score.top_logprobs), len(score.token_id_logprobs)) == (2, 1)
    assert isinstance(refused, ScorerError) and refused.message and refused.code
    assert (refused.status, refused.param) == (400, "candidates")


def test_replies_have_their_headers(tree):
    headers = tree.http.post("/v1/score", json=ICE, headers={"x-request-id": "mine-1"}).headers
    assert headers["content-type"].startswith("application/json")
    assert headers["x-request-id"] == headers["x-typesafe-request-id"] == "mine-1"
    assert re.search(r"\btotal;dur=[\d.]+", headers["server-timing"])
    assert 'path;desc="tree"' in headers["server-timing"]

    body = {"prompt": "Ice is", "max_tokens": 1, "stream": True}
    headers = tree.http.post("/v1/completions", json=body).headers
    assert headers["content-type"].startswith("text/event-stream")
    assert headers["cache-control"] == "no-cache"


def test_commands_find_the_service_and_its_key_in_variables(portable):
    url = httpx.URL(portable.url)
    assert httpx.get(url.join("/v1/models")).headers["www-authenticate"] == "Bearer"
    for address in (
        {"SCORER_URL": portable.url},
        {"SCORER_URL": None, "SCORER_HOST": url.host, "SCORER_PORT": str(url.port)},
    ):
        for key, exit_code in ((f"{portable.api_key} another", 0), ("wrong", 1)):
            done = scorer("score", "Ice is", "hot", "cold", env=address | {"SCORER_API_KEY": key})
            assert done.exit_code == exit_code, done.output


@pytest.mark.parametrize(
    ("args", "exit_code"),
    [
        (["guard", "--threshold=1"], 0),
        (["guard", "--threshold=0"], 1),
        (["guard", "absent.txt"], 2),
        (["guard", "--model=as-well-as-a-url"], 2),
        (["score", "Ice is"], 2),
        (["batch", "absent.csv", "--output=-"], 1),
    ],
)
def test_exit_codes(tree, args, exit_code):
    done = scorer(*args, "--url", tree.url, input="Lunch is at noon.")
    assert done.exit_code == exit_code, done.output
