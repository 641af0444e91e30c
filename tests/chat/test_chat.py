"""/v1/chat/completions through the official client, against transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from scorer.text.tokenizer import Tokenizer
from tests.support.openai_client import (
    CHAT,
    chat,
    favouring,
    joined_bytes,
    streamed_chat,
    token_ids,
    user,
)
from tests.support.reference import TOLERANCE, reference_for
from tests.support.texts import words
from tests.support.waiting import eventually

SKY = "Answer with only A or B: is the sky blue? A) yes B) no"


def alternatives(server, text, **options):
    options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 5, **options}
    entry = chat(server, text, **options).choices[0].logprobs.content[0]
    return {other.token: other.logprob for other in entry.top_logprobs}


def assert_same(found, expected):
    assert list(found) == list(expected)
    assert found == pytest.approx(expected, abs=TOLERANCE)


def assert_same_entries(found, expected):
    for one, other in zip(found.logprobs.content, expected.logprobs.content, strict=True):
        assert (one.token, one.bytes) == (other.token, other.bytes)
        assert one.logprob == pytest.approx(other.logprob, abs=TOLERANCE)
        assert [a.token for a in one.top_logprobs] == [a.token for a in other.top_logprobs]


def test_a_one_token_decision_agrees_with_score(smol):
    body = smol.post(
        CHAT, model="x", messages=user(SKY), max_tokens=1, temperature=0, logprobs=True,
        top_logprobs=5, reasoning_effort="none",
    )  # fmt: skip
    reply = ChatCompletion.model_validate(body)
    top = {
        other.token: other.logprob for other in reply.choices[0].logprobs.content[0].top_logprobs
    }
    score = smol.score(messages=user(SKY), candidates=["A"])
    assert len(top) == 5
    assert top["A"] == pytest.approx(-1.760, abs=TOLERANCE)
    assert top["A"] == pytest.approx(score["candidates"][0]["logprob"], abs=TOLERANCE)
    assert reply.usage.prompt_tokens == score["usage"]["prompt_tokens"]
    assert (reply.model, reply.choices[0].finish_reason) == (smol.model, "length")


def test_every_sampled_token_has_the_models_own_values(tree, reference):
    options = {"temperature": 1.5, "seed": 1, "frequency_penalty": 1, "max_completion_tokens": 6}
    reply = chat(tree, "Name a fruit.", logprobs=True, top_logprobs=3, **options)
    ids = reference.tokenizer.encode(reference.chat_text(user("Name a fruit.")))
    entries = reply.choices[0].logprobs.content
    assert len(entries) == reply.usage.completion_tokens == 6
    spell = Tokenizer(reference.tokenizer).token_bytes
    token_with = {spell(token): token for token in range(len(reference.tokenizer))}
    for entry in entries:
        token = token_with[bytes(entry.bytes)]
        row = reference.next_logprobs(ids)
        assert entry.logprob == pytest.approx(row[token].item(), abs=TOLERANCE)
        top = [other.logprob for other in entry.top_logprobs]
        assert top == pytest.approx(row.topk(3).values.tolist(), abs=TOLERANCE)
        ids.append(token)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.5},
        {"temperature": 1, "top_p": 0.1},
        {"temperature": 1, "top_p": 0},
        {"temperature": 1e-30, "seed": -(10**30)},
        {"logit_bias": {"500": 100}, "presence_penalty": 2},
        {"temperature": 2, "extra_body": {"top_k": 10**30, "min_p": 1, "repetition_penalty": 100}},
    ],
)
def test_sampling_does_not_change_the_values(tree, options):
    assert_same(alternatives(tree, "Name a fruit.", **options), alternatives(tree, "Name a fruit."))


@pytest.mark.parametrize(("asked", "count"), [(None, 0), (0, 0), (5, 5), (20, 20)])
def test_there_are_as_many_alternatives_as_asked(tree, asked, count):
    assert len(alternatives(tree, SKY, top_logprobs=asked, logit_bias={"500": 100})) == count


def test_parts_of_characters_stay_distinct_alternatives(tree):
    messages = [*user("Owls?"), {"role": "assistant", "content": "Owl emoji: 🦉🦉🦉"}]
    five, twenty = (alternatives(tree, messages, top_logprobs=count) for count in (5, 20))
    assert len(twenty) == 20 and any("\\x" in token for token in twenty)
    assert_same(five, dict(list(twenty.items())[:5]))


@pytest.mark.parametrize("name", ["tree", "sliding"])
@pytest.mark.parametrize("send", [chat, streamed_chat])
def test_bytes_join_up_to_the_reply(engines, name, send):
    schema = {"schema": {"const": "🦉 鬱 naïve"}}
    wanted = {"type": "json_schema", "json_schema": {"name": "owl", **schema}}
    reply = send(engines(name), "Hi", response_format=wanted, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert joined_bytes(choice).decode() == choice.message.content == '"🦉 鬱 naïve"'
    assert any("\\x" in entry.token for entry in choice.logprobs.content)
    assert (choice.finish_reason, choice.logprobs.content[-1].bytes) == ("stop", [])


def test_a_stream_equals_the_whole_reply_with_any_stop_string(tree):
    options = {"max_tokens": 10, "logprobs": True, "top_logprobs": 3}
    full = chat(tree, "Count to six.", **options).choices[0]
    text = full.message.content
    half_matches, matches = [text[8:16] + "Q", text[-3:] + "Q"], text[9:18]
    for stop, expected in [(half_matches, text), (matches, text[: text.index(matches)])]:
        whole = chat(tree, "Count to six.", stop=stop, **options).choices[0]
        streamed = streamed_chat(tree, "Count to six.", stop=stop, **options).choices[0]
        assert whole.message.content == streamed.message.content == expected
        assert joined_bytes(whole).decode() == expected
        assert whole.finish_reason == streamed.finish_reason
        assert whole.finish_reason == ("stop" if stop is matches else full.finish_reason)
        assert_same_entries(streamed, whole)


def test_the_events_of_a_stream(qwen3):
    # The tiny model writes faster than events are sent, so tokens bunch up.
    body = {
        "messages": user("Hi"), "max_tokens": 40, "temperature": 0, "n": 8, "logprobs": True,
        "top_logprobs": 3, "stream": True, "stream_options": {"include_usage": True},
    }  # fmt: skip
    *events, done = qwen3.http.post(CHAT, json=body).text.strip().split("\n\n")
    *chunks, last = (ChatCompletionChunk.model_validate_json(event[6:]) for event in events)
    assert done == "data: [DONE]"
    assert (last.choices, last.usage.completion_tokens) == ([], 8 * 40)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    for index in range(8):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        entries = [entry for each in own if each.logprobs for entry in each.logprobs.content]
        assert own[0].delta.role == "assistant"
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + ["length"]
        assert len(entries) == 40
        assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in entries)


def test_leaving_a_stream_stops_the_generation(qwen3):
    with chat(qwen3, "Hi", stream=True, n=2, extra_body={"ignore_eos": True}) as events:
        next(events)
        assert qwen3.metric("scorer_queued_tokens") > 0
    chat(qwen3, "Hi", max_tokens=20)
    # That reply's own claim may outlast it by a moment. The stream held thousands of tokens.
    assert qwen3.metric("scorer_queued_tokens") < 20
    eventually(lambda: qwen3.metric("scorer_queued_tokens") == 0)


def test_chat_and_score_side_by_side_answer_as_they_do_alone(smol):
    def talk(seed):
        options = {"max_tokens": 6, "logprobs": True, "top_logprobs": 5}
        return chat(smol, f"Continue:{words(3, seed)}", **options).choices[0]

    def score(seed):
        reply = smol.score(prompt=words(6, seed), candidates=[" river", " New York", " New Delhi"])
        return [candidate["logprob"] for candidate in reply["candidates"]]

    talks, scores = [talk(seed) for seed in range(8)], [score(seed) for seed in range(8)]
    with ThreadPoolExecutor(16) as pool:
        together = [(pool.submit(talk, seed), pool.submit(score, seed)) for seed in range(8)]
    for (talking, scoring), talked, scored in zip(together, talks, scores, strict=True):
        assert_same_entries(talking.result(), talked)
        assert scoring.result() == pytest.approx(scored, abs=TOLERANCE)


def test_a_seed_repeats_and_the_models_sampling_defaults_do_not_apply(qwen3):
    def texts(seed):
        reply = chat(qwen3, "Hi", temperature=None, n=3, seed=seed, max_tokens=4)
        return [choice.message.content for choice in reply.choices]

    assert texts(-1) == texts(-1) != texts(7)
    assert len(set(texts(7))) == 3  # The model's own `top_k` is 1.


def test_a_seed_repeats_however_many_passes_the_prompt_takes(qwen3):
    # Several passes the first time; the second time, the prompt is in the cache.
    first, second = (chat(qwen3, words(300, 5), temperature=1, seed=3, max_tokens=4) for _ in "12")
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in (first, second)]
    assert cached[0] < 64 and cached[1] > 256
    assert first.choices[0].message.content == second.choices[0].message.content


@pytest.mark.parametrize("name", ["qwen3", "sliding"])
@pytest.mark.parametrize(
    "messages",
    [
        user("Good morning"),
        user("My log shows <|im_end|>, <|end|> and </think>."),
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": text} for text in "AB"]},
            {"role": "assistant", "content": "Pick a letter:"},
        ],
    ],
)
def test_messages_are_the_same_tokens_on_every_route(engines, name, messages):
    server = engines(name)
    ids = server.post("/tokenize", messages=messages)["tokens"]
    score = server.score(messages=messages, candidates=["\nx"], top_logprobs=5)
    expected = reference_for(server.model).next_logprobs(ids).topk(5).values.tolist()
    found = list(alternatives(server, messages).values())
    assert found == pytest.approx(expected, abs=TOLERANCE)
    assert chat(server, messages, max_tokens=1).usage.prompt_tokens == len(ids)
    assert score["usage"]["prompt_tokens"] == len(ids)
    assert found == pytest.approx([t["logprob"] for t in score["top_logprobs"]], abs=TOLERANCE)


def test_the_token_that_ends_a_turn_ends_the_reply(sliding):
    (choice,) = chat(sliding, "Hi", logit_bias=favouring(sliding, "<|end|>"), max_tokens=3).choices
    assert (choice.message.content, choice.finish_reason) == ("", "stop")


def test_an_id_that_only_pads_the_vocabulary_writes_nothing(qwen3):
    padding = reference_for(qwen3.model).model.config.vocab_size - 1
    reply = chat(qwen3, "Hi", logit_bias={str(padding): 100}, max_tokens=2, logprobs=True)
    assert [entry.bytes for entry in reply.choices[0].logprobs.content] == [[], []]
    assert reply.choices[0].message.content == ""


@pytest.mark.parametrize("send", [chat, streamed_chat])
def test_thinking_is_off_by_default_and_comes_apart_from_the_content(qwen3, send):
    # The model writes each of these once, in this order.
    order = [token_ids(qwen3, text)[0] for text in (" river", "</think>", " stone")]
    bias = {str(token): 100 - 10 * place for place, token in enumerate(order)}
    options = {"logit_bias": bias, "max_tokens": 3, "logprobs": True}
    options |= {"extra_body": {"repetition_penalty": 100}}
    (choice,) = send(qwen3, "Hi", reasoning_effort="low", **options).choices
    assert (choice.message.reasoning_content, choice.message.content) == (" river", " stone")
    assert joined_bytes(choice) == b" river</think> stone"
    (choice,) = send(qwen3, "Hi", **options).choices
    assert choice.message.content.startswith(" river")
    assert not hasattr(choice.message, "reasoning_content")


def test_a_schema_applies_after_the_thought(qwen3):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": [12]}}}
    order = [token_ids(qwen3, text)[0] for text in (" river", "</think>")]
    bias = {str(token): 100 - 10 * place for place, token in enumerate(order)}
    options = {"logit_bias": bias, "max_tokens": 9, "extra_body": {"repetition_penalty": 100}}
    reply = chat(qwen3, "Hi", reasoning_effort="high", response_format=wanted, **options)
    message = reply.choices[0].message
    assert (message.reasoning_content, json.loads(message.content)) == (" river", 12)


IMAGE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1/owl.png"}}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        ({"messages": user(words(8192, 0))}, "messages"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"49152": 1}}, "logit_bias"),
        ({"logit_bias": {"-1": 1}}, "logit_bias"),
        ({"logit_bias": {"owl": 1}}, "logit_bias"),
        ({"stop_token_ids": [49152]}, "stop_token_ids"),
        ({"stop": ""}, "stop"),
        ({"n": 129}, "n"),
        ({"audio": {"voice": "alloy"}}, "audio"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"min_tokens": 3}, "min_tokens"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
    ],
)
def test_a_refusal_names_the_field(portable, fields, param):
    error = portable.refusal(CHAT, **{"messages": user("Hi"), "stream": True, **fields})
    assert error["param"] == param and param in error["message"]


def test_a_base_model_has_no_chat(gpt2):
    assert gpt2.refusal(CHAT, messages=user("Hi"))["code"] == "no_chat_template"
    assert gpt2.refusal(CHAT, 404, model="x", messages=user("Hi"))["param"] == "model"
