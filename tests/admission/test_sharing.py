"""Admission counts a request's whole work, and leaves room for small ones beside it."""

from contextlib import ExitStack

import pytest

from tests.support.heavy import BATCH, CHAT, COMPLETIONS, HI, SCORE, prose
from tests.support.scripted import FITTED_GUARD, STUCK, CountingEngine, scripted
from tests.support.waiting import IN_FLIGHT, QUEUED, abandoned, eventually

SMALL = {"prompt": "Ice is", "candidates": ["cold"]}
SHORT_CHAT = {"messages": HI, "max_tokens": 1}
STUCK_TEXT = (STUCK + " river" * 99) * 3
ITEMS = [{"prompt": f"{n}{STUCK_TEXT}"} for n in range(1000)]
PREDICATE = {"type": "predicate", "instructions": "Is it?"}


@pytest.fixture
def service():
    with scripted(task=(FITTED_GUARD,)) as service:
        yield service


@pytest.mark.parametrize(
    ("path", "body", "tokens"),
    [
        # Windows overlap by a quarter, and each is asked in two orders.
        ("/v1/guard", {"text": STUCK_TEXT * 500}, 150_000 * 1.25 * 2),
        (BATCH, {"items": ITEMS, "candidates": ["a"]}, 300_000),
        ("/v1/decisions", {"input": STUCK_TEXT * 10, "questions": [PREDICATE] * 50}, 300_000),
        (COMPLETIONS, {"prompt": STUCK, "n": 128, "max_tokens": 8000}, 1_024_000),
    ],
    ids=["guard", "batch", "decisions", "completions"],
)
def test_a_large_request_counts_whole_and_keeps_only_large_ones_out(service, path, body, tokens):
    with abandoned(service, path, body):
        eventually(lambda: service.engine.waiting)
        assert tokens <= service.metric(QUEUED) < 1.4 * tokens
        assert "--max-queued-tokens" in service.refusal(path, 429, **body)["message"]
        assert service.score(**SMALL) and service.post(CHAT, **SHORT_CHAT)
    eventually(lambda: service.metric(QUEUED) == 0 and not service.engine.waiting)


def test_many_choices_count_their_prompt_once(service):
    messages = [{"role": "user", "content": STUCK + prose(1000)}]
    with abandoned(service, CHAT, {"messages": messages, "n": 128, "max_tokens": 8}):
        eventually(lambda: service.engine.waiting)
        assert 2024 < service.metric(QUEUED) < 2100


def test_small_requests_do_not_keep_a_large_one_out(service):
    """Nor each other, though each names a cap of most of the context."""
    chat = {"messages": [{"role": "user", "content": STUCK}], "max_tokens": 8000}
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(abandoned(service, CHAT, chat))
        eventually(lambda: len(service.engine.waiting) == 40)
        assert service.post(COMPLETIONS, prompt="a", n=128, max_tokens=1, echo=True)
        stack.enter_context(abandoned(service, BATCH, {"items": ITEMS, "candidates": ["a"]}))
        eventually(lambda: service.metric(QUEUED) > 300_000)


def test_further_choices_take_only_half_of_the_engines_places():
    with scripted(CountingEngine(max_sequences=32)) as service, ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(abandoned(service, COMPLETIONS, {"prompt": STUCK, "n": 64}))
        eventually(lambda: len(service.engine.waiting) >= 4 + 16)
        assert service.post(CHAT, **SHORT_CHAT)
        assert len(service.post(CHAT, **SHORT_CHAT, n=8)["choices"]) == 8
        low_priority = [sampling.low_priority for sampling in service.engine.waiting]
        assert (low_priority.count(False), low_priority.count(True)) == (4, 16)


@pytest.mark.parametrize(("template", "at_once"), [("{n}{text}", 7), ("{text}{n}", 64)])
def test_a_request_has_four_passes_of_new_tokens_at_the_engine(service, template, at_once):
    items = [{"prompt": template.format(n=n % 10, text=STUCK_TEXT)} for n in range(100)]
    with abandoned(service, BATCH, {"items": items, "candidates": ["a"]}):
        eventually(lambda: len(service.engine.waiting) >= at_once)
        assert service.score(**SMALL)
        assert len(service.engine.waiting) == at_once


def test_requests_in_flight_are_limited():
    with scripted(max_in_flight=3) as service, ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(abandoned(service, SCORE, SMALL | {"prompt": STUCK}))
        eventually(lambda: service.metric(IN_FLIGHT) == 3)
        assert "--max-in-flight" in service.refusal(SCORE, 429, **SMALL)["message"]
        assert service.http.get("/health").status_code == 200


def test_a_reply_that_is_not_read_keeps_only_large_ones_out():
    body = {"prompt": prose(8000), "n": 128, "echo": True, "max_tokens": 0}
    body["prompt"] = [body["prompt"]] * 3
    with scripted(max_queued_bytes=2**24) as service:
        with abandoned(service, COMPLETIONS, body) as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
            assert "--max-queued-bytes" in service.refusal(COMPLETIONS, 429, **body)["message"]
            assert service.score(**SMALL)
        eventually(lambda: service.metric(IN_FLIGHT) == 0)


@pytest.mark.parametrize("ending", ["deadline", "disconnect"])
def test_encoding_stops_with_its_request(ending, monkeypatch):
    with scripted(request_timeout=1 if ending == "deadline" else 600) as service:
        tokenizer, parts = service.engine.tokenizer, []
        encode = tokenizer.encode_with_offsets

        def slowly(text):
            parts.append("begun")
            if len(parts) == 1:
                eventually(lambda: service.metric(IN_FLIGHT) == 0)
            try:
                return encode(text)
            except BaseException:
                parts.append("stopped")
                raise

        monkeypatch.setattr(tokenizer, "encode_with_offsets", slowly)
        with abandoned(service, "/tokenize", {"prompt": prose(100_000)}) as connection:
            eventually(lambda: parts)
            if ending == "deadline":
                assert connection.recv(12) == b"HTTP/1.1 504"
        eventually(lambda: parts == ["begun", "stopped"])
