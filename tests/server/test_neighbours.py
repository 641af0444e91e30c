"""What the clients of other services send is served, or told where to go."""

import dataclasses

import pytest
from openai import NotFoundError, OpenAI

from tests.support.scripted import CountingEngine, scripted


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
