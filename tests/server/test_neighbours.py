"""What the clients of other services send is served, or told where to go."""

import dataclasses

import pytest
from openai import NotFoundError, OpenAI

from tests.support.scripted import CountingEngine, scripted

CHAT = "/v1/chat/completions"
SGLANG = {"items": ["Rome", "Oslo"], "query": "Is it warm in ", "label_token_ids": [9, 10]}


@pytest.mark.parametrize("name", ["acme/chat-1.5b", "plain", "/srv/models/my tuned/"])
def test_the_loaded_model_can_be_retrieved(name):
    engine = CountingEngine()
    engine.info = dataclasses.replace(engine.info, name=name, fingerprint="0123abcd")
    with scripted(engine) as service, OpenAI(base_url=f"{service.url}/v1", api_key="-") as client:
        (listed,) = client.models.list().data
        assert client.models.retrieve(name) == listed
        assert (listed.id, listed.fingerprint) == (name, "0123abcd")
        with pytest.raises(NotFoundError, match="has only"):
            client.models.retrieve("acme/other")


@pytest.fixture(scope="module")
def service():
    with scripted(CountingEngine(max_tokens=64)) as service:
        yield service


@pytest.mark.parametrize("verbosity", ["low", "medium", "high"])
def test_verbosity_is_accepted(service, verbosity):
    asked = {"messages": [{"role": "user", "content": "Why?"}], "max_tokens": 3}
    assert service.post(CHAT, **asked, verbosity=verbosity)["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize(
    ("path", "status", "body", "advice"),
    [
        ("/v1/moderations", 404, {"input": "Go away."}, "POST /v1/guard"),
        ("/v1/embeddings", 404, {"input": "Owls", "model": "any"}, "POST /v1/score"),
        ("/v1/score", 400, SGLANG, "POST /v1/score/batch"),
        ("/v1/score/batch", 400, SGLANG, "`candidates`"),
    ],
)
def test_a_request_for_another_service_is_told_what_to_use(service, path, status, body, advice):
    assert advice in service.refusal(path, status, **body)["message"]


def test_no_part_of_an_earlier_reply_is_lost(service):
    def history(**reply):
        return [{"role": "assistant", **reply}, {"role": "user", "content": "Go on."}]

    refused, said = (history(**{field: "I cannot."}) for field in ("refusal", "content"))
    assert service.post("/tokenize", messages=refused) == service.post("/tokenize", messages=said)
    called = history(function_call={"name": "clock", "arguments": "{}"})
    assert "`tool_calls`" in service.refusal(CHAT, messages=called)["message"]


@pytest.mark.parametrize("text", [" word" * 70, " word" * 7000])
def test_a_text_that_is_too_long_is_given_a_next_step(service, text):
    for path, body in {
        "/v1/score": {"prompt": text, "candidates": ["yes"]},
        "/v1/completions": {"prompt": text},
        CHAT: {"messages": [{"role": "user", "content": text}]},
    }.items():
        assert "Shorten the text" in service.refusal(path, **body)["message"]
