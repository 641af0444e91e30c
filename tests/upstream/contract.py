"""What holds on every real upstream. A module that imports these tests supplies the fixtures
`upstream`, `service` and `tolerance`."""

import json

import pytest

from tests.support.server import SMOL
from tests.support.texts import words
from tests.support.waiting import eventually

PROMPT = "The capital of France is"
HELLO = [{"role": "user", "content": "Say hello."}]
CASES = {
    "shared prefixes": (PROMPT, [" Paris", " New York", " New York City", " New Delhi"]),
    "far outside the top": (
        "Snow is coloured",
        [" tartan", " carburettor", "ßq", " Zyx"],
    ),
    "parts of characters": ("東京は日本の", ["首都", "🙂", "𒀀"]),
    "one long candidate": ("She said:", [" the ferry leaves at nine, unless the fog comes back"]),
}


@pytest.mark.parametrize("case", CASES)
def test_logprobs_match_transformers(service, reference, tolerance, case):
    prompt, candidates = CASES[case]
    reply = service.score(prompt=prompt, candidates=candidates, separator="")
    reference.check(reply, prompt, candidates, tolerance)


def test_top_candidates_match_transformers(service, reference, tolerance):
    best = [" Paris", " the city of Paris"]
    others = [words(5, number) for number in range(20)]
    reply = service.score(prompt=PROMPT, candidates=[*others, *best], top_candidates=2)
    reference.check(reply, PROMPT, best, tolerance)
    assert [entry["is_greedy"] for entry in reply["candidates"]] == [True, False]


def test_messages_are_scored_through_the_chat_template(service, reference, tolerance):
    reply = service.score(messages=HELLO, candidates=["Hello", "Goodbye"])
    text = reference.chat_text(HELLO)
    reference.check(reply, text, ["Hello", "Goodbye"], tolerance, chat=True)


def test_chosen_ids_and_the_likeliest_tokens_match(service, reference, tolerance):
    expected = reference.next_logprobs(reference.tokenizer.encode(PROMPT))
    ids = [*range(0, 49152, 250), expected.argmin().item()]
    reply = service.score(
        prompt=PROMPT, candidates=["Paris", "Rome"], logprob_token_ids=ids, top_logprobs=20
    )
    assert reply["token_id_logprobs"] == pytest.approx(expected[ids].tolist(), abs=tolerance)
    values, tokens = expected.topk(20)
    assert [entry["id"] for entry in reply["top_logprobs"]] == tokens.tolist()
    found = [entry["logprob"] for entry in reply["top_logprobs"]]
    assert found == pytest.approx(values.tolist(), abs=tolerance)
    assert [entry["is_greedy"] for entry in reply["candidates"]] == [True, False]


def test_is_greedy_holds_for_the_models_own_continuation_only(service, reference):
    ids = reference.tokenizer.encode(PROMPT)
    for _ in range(5):
        ids.append(reference.next_logprobs(ids).argmax().item())
    own = [reference.tokenizer.decode(ids[5:end]) for end in range(6, 11)]
    candidates = [own[-1], *(f"{text} zebra" for text in own)]
    reply = service.score(prompt=PROMPT, candidates=candidates)
    assert [entry["is_greedy"] for entry in reply["candidates"]] == [True] + [False] * 5


def test_a_prompt_may_fill_the_context_and_no_more(service):
    limit = service.http.get("/v1/models").json()["data"][0]["max_model_len"]
    fits = {"prompt": " a" * (limit - 1), "candidates": ["a", "b"]}
    assert service.score(**fits)["usage"]["prompt_tokens"] == limit - 1
    too_long = fits | {"prompt": " a" * limit}
    assert service.refusal(**too_long)["code"] == "context_length_exceeded"


def test_a_chat_is_passed_on_whole_and_as_a_stream(service, reference):
    asked = {"model": "any", "messages": HELLO, "max_tokens": 3, "temperature": 0}
    whole = service.post("/v1/chat/completions", **asked)
    prompt = reference.tokenizer.encode(reference.chat_text(HELLO))
    first = reference.tokenizer.decode(reference.next_logprobs(prompt).argmax())
    text = whole["choices"][0]["message"]["content"]
    assert text.startswith(first) and whole["model"] == SMOL

    response = service.http.post("/v1/chat/completions", json=asked | {"stream": True})
    *events, last = (line.removeprefix("data: ") for line in response.text.split("\n\n")[:-1])
    deltas = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == text and last == "[DONE]"


def test_a_completion_is_passed_on(service):
    reply = service.post("/v1/completions", prompt=PROMPT, max_tokens=1, temperature=0)
    assert reply["choices"][0]["text"] == " Paris"


def test_the_upstream_stops_generating_when_the_caller_leaves(service, upstream):
    before = upstream.generated_tokens()
    asked = {"prompt": "Once", "max_tokens": 250, "ignore_eos": True, "stream": True}
    with service.http.stream("POST", "/v1/completions", json=asked) as response:
        lines = response.iter_lines()
        next(lines)
        eventually(upstream.is_busy)
    eventually(lambda: not upstream.is_busy())
    assert upstream.generated_tokens() - before < 200


CHAT = "/v1/chat/completions"
LIST = "Packing list:\n\n1. Passport\n\n2. Charger\n\n"


def streamed(service, path, **asked):
    """The choices of all events."""
    events = service.http.post(path, json=asked | {"stream": True}).text.split("\n\n")[:-2]
    return [each for event in events for each in json.loads(event[6:])["choices"]]


def check_entry(entry, reference, ids, count, tolerance):
    """Returns the id of the entry's token."""
    expected, tokenizer = reference.next_logprobs(ids), reference.tokenizer
    (token,) = tokenizer.encode(entry["token"])
    values, tokens = expected.topk(count)
    assert [each["token"] for each in entry["top_logprobs"]] == list(map(tokenizer.decode, tokens))
    found = [each["logprob"] for each in (entry, *entry["top_logprobs"])]
    assert found == pytest.approx([expected[token].item(), *values.tolist()], abs=tolerance)
    return token


@pytest.mark.parametrize("count", [None, 1, 20])
def test_a_chat_has_the_alternatives_that_it_asked_for(service, reference, tolerance, count):
    """The bias forces a token that is not among them."""
    ids = reference.tokenizer.encode(reference.chat_text(HELLO))
    (forced,) = reference.tokenizer.encode(" kettle")
    asked = {"messages": HELLO, "max_tokens": 2, "logit_bias": {forced: 100}, "temperature": 0}
    asked |= {"logprobs": True, "top_logprobs": count}
    for choices in (service.post(CHAT, **asked)["choices"], streamed(service, CHAT, **asked)):
        first, second = (e for c in choices if c["logprobs"] for e in c["logprobs"]["content"])
        assert check_entry(first, reference, ids, count or 0, tolerance) == forced
        check_entry(second, reference, [*ids, forced], count or 0, tolerance)


def test_a_chat_reads_names_and_continues_a_last_message(service, reference, tolerance):
    asked = "Go on with the list.\n\n7 items at most."
    messages = [
        {"role": "user", "name": "Ines", "content": asked},
        {"role": "assistant", "content": LIST},
    ]
    text = reference.chat_text([{"role": "user", "content": f"Ines: {asked}"}]) + LIST
    ids = reference.tokenizer.encode(text)
    asked = {"messages": messages, "max_tokens": 1, "temperature": 0}
    reply = service.post(CHAT, **asked, logprobs=True, top_logprobs=3)
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], reply["usage"]["prompt_tokens"]) == ("3", len(ids))
    check_entry(choice["logprobs"]["content"][0], reference, ids, 3, tolerance)
    assert "".join(c["delta"].get("content") or "" for c in streamed(service, CHAT, **asked)) == "3"


@pytest.mark.parametrize("count", [0, 2])
def test_a_completion_reads_the_checkpoints_own_ids(service, reference, tolerance, count):
    prompts = [LIST, "Total:  4"]
    asked = {"prompt": prompts, "max_tokens": 1, "temperature": 0, "logprobs": count}
    choices = service.post("/v1/completions", **asked)["choices"]
    for prompt, choice in zip(prompts, choices, strict=True):
        values, ids = reference.next_logprobs(reference.tokenizer.encode(prompt)).topk(count or 1)
        expected = dict(zip(map(reference.tokenizer.decode, ids), values.tolist(), strict=True))
        assert choice["logprobs"]["top_logprobs"] == [pytest.approx(expected, abs=tolerance)]
        assert choice["logprobs"]["tokens"] == [choice["text"]]
