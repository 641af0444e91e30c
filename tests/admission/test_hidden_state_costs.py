"""Probes, fits and remembered tasks keep to the limits that other requests do."""

import asyncio

import pytest

from scorer.errors import InvalidRequest
from scorer.guard import stored
from scorer.predict.task_cache import TaskCache, digest_if_large
from scorer.predict.templates import RawTemplate
from scorer.tasks.parsing import parse_task
from tests.support.heavy import BATCH, SCORE, prose
from tests.support.scripted import HiddenStateEngine, scripted


@pytest.fixture(scope="module")
def service():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCORER_CACHE_DIR", "/nonexistent")  # So that the shipped probe answers.
        with scripted(HiddenStateEngine(), max_request_tokens=40_000) as service:
            yield service


def guarded(texts):
    return [{"input": {"text": text}} for text in texts]


def test_a_batch_holds_one_copy_of_a_probes_weights(service):
    stored._shipped.cache_clear()
    stored._load.cache_clear()
    service.engine.maps.clear()
    replies = service.post(BATCH, task="guard", items=guarded(["Hello."] * 20))["data"]
    assert {reply["method"] for reply in replies} == {"probe"}
    assert len({id(weights) for weights in service.engine.maps}) == len(service.engine.maps) / 20


def test_a_batch_is_counted_as_the_guard_will_read_it(service):
    items, before = guarded([prose(2000)] * 15), service.engine.tokens
    assert len(service.post(BATCH, task="guard", items=items)["data"]) == 15
    assert 20_000 < service.engine.tokens - before < 40_000
    before = service.engine.tokens
    assert service.refusal(BATCH, task="guard", items=items * 3)["code"] == "too_many_tokens"
    assert service.engine.tokens == before


def test_remembered_tasks_are_bounded_by_their_size_in_memory():
    remembered, task = TaskCache(), parse_task({"prompt": "{t}"})
    sent = [{"weights": [digit] * count} for digit, count in enumerate([800_000] * 3 + [2_000_000])]
    for data in sent:
        remembered.keep(data, task)
    digests = list(map(digest_if_large, sent))
    assert [remembered.size_of(digest) > 0 for digest in digests] == [False, True, True, False]
    assert remembered.find(digests[1]) is task
    with pytest.raises(InvalidRequest, match="Send it whole"):
        remembered.find(digests[0])


def test_a_large_task_named_by_its_digest_is_read_off_the_loop(service, monkeypatch):
    task = {"prompt": "Is it" + "{t}" * 30_000, "candidates": ["a", "b"]}
    service.post(SCORE, task=task, input={"t": ""})
    loops, read = [], RawTemplate.__init__

    def watched(*args):
        loops.append(asyncio._get_running_loop())
        read(*args)

    monkeypatch.setattr(RawTemplate, "__init__", watched)
    named = {"task": digest_if_large(task), "input": {"t": ""}}
    service.post(SCORE, **named)
    service.post(BATCH, items=[named])
    service.post("/v1/score/states", task=named["task"], inputs=[named["input"]])
    assert loops == [None] * 3


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/score/states", {"task": {"prompt": "Say {t}"}, "inputs": [{"t": "hi"}]}),
        ("/v1/guard/states", {"text": "Hi"}),
    ],
)
def test_the_routes_for_states_take_a_salt(service, path, body):
    service.engine.salts.clear()
    for salt in ("a", "b", "a"):
        service.post(path, **body, cache_salt=salt)
    first, other, again = service.engine.salts
    assert first == again != other
