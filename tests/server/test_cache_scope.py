"""No cache is shared between keys, or between values of `cache_salt`."""

import logging

import pytest

from scorer.errors import ScorerError
from scorer.server.access import Access
from scorer.settings import Settings
from tests.support.scripted import FITTED_GUARD, scripted
from tests.support.texts import words

KEYS = ("first-secret", "second-secret")
SCORE = {"prompt": "Ice is", "candidates": ["cold"]}
BODIES = {
    "/v1/score": SCORE,
    "/v1/score/batch": {"items": [SCORE, {"task": "guard", "input": {"text": "Hi"}}]},
    "/v1/guard": {"text": "Hi"},
    "/v1/decisions": {"input": "Hi", "questions": [{"type": "predicate", "instructions": "So?"}]},
    "/v1/systemone": {"state": "Hi", "questions": {"a": {"type": "noul"}}},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "/v1/completions": {"prompt": "Hi", "n": 2, "stream": True},
}


@pytest.fixture(scope="module")
def service():
    with scripted(api_key=KEYS, task=(FITTED_GUARD,)) as service:
        yield service


def salts(service, path, key, body):
    service.engine.salts.clear()
    response = service.http.post(path, json=body, headers={"authorization": f"Bearer {key}"})
    assert response.status_code == 200, response.text
    return list(service.engine.salts)


@pytest.mark.parametrize("path", BODIES)
def test_each_key_and_salt_has_caches_of_its_own(service, path):
    found = set()
    for key in KEYS:
        for field in ({}, {"cache_salt": "a"}, {"cache_salt": "b"}):
            (salt,) = set(salts(service, path, key, BODIES[path] | field))
            assert [salt] == salts(service, "/v1/score", key, SCORE | field)
            assert key not in salt
            found.add(salt)
    assert len(found - {""}) == 6


def test_each_item_of_a_batch_may_have_its_own_salt(service):
    items = [{"cache_salt": "a"}, {}, {"cache_salt": None}] * 30
    found = salts(service, "/v1/score/batch", KEYS[0], SCORE | {"items": items, "cache_salt": "b"})
    for field in ({"cache_salt": "a"}, {"cache_salt": "b"}, {}):
        assert found.count(*salts(service, "/v1/score", KEYS[0], SCORE | field)) == 30


def test_a_prompt_is_cached_only_for_its_own_salt(smol):
    prompt = "The code is 4711." + words(100, "salted")

    def scored(salt):
        reply = smol.score(prompt=prompt, candidates=["river bank"], cache_salt=salt)
        return reply["usage"]["cached_tokens"]

    def completed(salt):
        reply = smol.post("/v1/completions", prompt=prompt, max_tokens=1, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    for cached, (own, other) in ((scored, "ab"), (completed, "cd")):
        assert cached(own) == cached(other) == 0
        assert cached(own) >= 96


def test_no_message_or_log_line_has_a_key(service, caplog):
    caplog.set_level(logging.DEBUG, "scorer")
    offered = (f"Basic {KEYS[0]}", f"Bearer {KEYS[0]}x", KEYS[0], f"Bearer {KEYS[0]}")
    said = [
        service.http.post(path, json={}, headers={"authorization": header}).text
        for header in offered
        for path in ("/v1/score", f"/absent?api_key={KEYS[0]}")
    ]
    with pytest.raises(ScorerError) as refusal:
        Access(Settings(api_key_file=KEYS[0]))
    assert "/v1/score 401" in caplog.text
    assert KEYS[0] not in "".join([*said, caplog.text, refusal.value.message])
