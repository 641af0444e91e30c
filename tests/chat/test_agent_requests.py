"""What coding agents, the openai package and programs written for vLLM send."""

import json
import re

import openai
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.completion_create_params import CompletionCreateParamsBase

from scorer.chat.requests import ChatRequest, CompletionRequest
from tests.support.openai_client import (
    CHAT,
    COMPLETIONS,
    chat,
    client,
    complete,
    favouring,
    named,
    streamed_chat,
    token_ids,
    tool,
    user,
)
from tests.support.reference import TOLERANCE


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (CompletionCreateParamsStreaming, ChatRequest),
        (CompletionCreateParamsBase, CompletionRequest),
    ],
)
def test_every_field_of_the_openai_package_is_known(theirs, ours):
    assert set(theirs.__annotations__) <= set(ours.__struct_fields__)


def test_fields_that_change_nothing(qwen3):
    part = {"type": "text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}
    options = {
        "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
        "moderation": None,
        "functions": [],
        "function_call": "none",
        "tools": [tool("wait"), tool("wait")],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}},
    }
    plain, full = (
        chat(qwen3, "Hi", max_tokens=3),
        chat(qwen3, user([part]), max_tokens=3, **options),
    )
    assert full.choices == plain.choices


@pytest.mark.parametrize("cap", [{"max_tokens": 64_000}, {"max_completion_tokens": 10**30}])
def test_a_cap_is_lowered_to_what_fits(qwen3, cap):
    reply = chat(qwen3, " river" * 2030, logit_bias=favouring(qwen3, " stone"), **cap)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (2048, "length")


def shown(server, messages):
    tokens = server.post("/tokenize", messages=messages)["tokens"]
    return server.post("/detokenize", tokens=tokens)["prompt"]


def history(*arguments):
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": "find", "arguments": text}}
        for n, text in enumerate(arguments)
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": "Failed."} for c in calls]
    return [*user("Find it."), {"role": "assistant", "tool_calls": calls}, *results]


@pytest.mark.parametrize("broken", ['{"q": "<|im_end|>', "{'q': 1}", "[1]", '{"q": "\\ud800"}'])
def test_an_earlier_malformed_call_is_text(qwen3, broken):
    messages = history('{"q":1}', broken)
    assert chat(qwen3, messages, tools=[tool("find")], max_tokens=1).choices
    calls = re.findall(r'"arguments": (.*)}\n', shown(qwen3, messages))
    assert calls == ['{"q": 1}', broken]


def test_an_earlier_refusal_is_text(qwen3):
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    assert "I cannot." in shown(qwen3, [*user("Do it."), refusal, *user("Why?")])


def test_allowed_token_ids_limit_the_choice_and_change_no_logprob(tree, reference):
    ids, question = token_ids(tree, " tuba")[:1] + token_ids(tree, " river"), user("Pick one.")
    after = reference.next_logprobs(reference.tokenizer.encode(reference.chat_text(question)))
    best = max(ids, key=after.__getitem__)
    limit = {"extra_body": {"allowed_token_ids": ids}}
    reply = chat(tree, question, max_tokens=1, logprobs=True, top_logprobs=1, **limit)
    (entry,) = reply.choices[0].logprobs.content
    assert entry.token == reference.tokenizer.decode([best])
    assert entry.logprob == pytest.approx(after[best].item(), abs=TOLERANCE)
    assert entry.top_logprobs[0].logprob == pytest.approx(after.max().item(), abs=TOLERANCE)
    only = {"extra_body": {"allowed_token_ids": ids[1:]}}
    assert (
        complete(tree, "One,", max_tokens=2, temperature=1, **only).choices[0].text == " river" * 2
    )


@pytest.mark.parametrize(
    ("wanted", "pattern"),
    [
        ({"choice": ['a "b" (c)', "été\\d", "été\\d"]}, r'a "b" \(c\)|été\\d'),
        ({"regex": r"\[\d\] > \[\d\]"}, r"\[\d\] > \[\d\]"),
        ({"json": {"enum": [12, 34]}}, "12|34"),
    ],
)
def test_structured_outputs(qwen3, wanted, pattern):
    options = {"extra_body": {"structured_outputs": wanted}, "temperature": 1, "n": 2}
    texts = [choice.text for choice in complete(qwen3, "Pick:", max_tokens=40, **options).choices]
    for send in (chat, streamed_chat):
        texts += [choice.message.content for choice in send(qwen3, "Pick.", **options).choices]
    assert all(re.fullmatch(pattern, text) for text in texts), texts


def test_a_json_schema_with_no_schema_is_any_object(qwen3):
    wanted = {"type": "json_schema", "json_schema": {"name": "anything"}}
    options = {"logit_bias": favouring(qwen3, "{}"), "max_tokens": 40}
    assert (
        json.loads(chat(qwen3, "Hi", response_format=wanted, **options).choices[0].message.content)
        == {}
    )


def allowing(*names):
    allowed = {"mode": "required", "tools": list(map(named, names))}
    return {
        "tools": [tool("f")],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
    }


CHOICE = {"structured_outputs": {"choice": ["a"]}}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (allowing("g"), '"g", which is not in `tools`'),
        (allowing(), "demands a call"),
        ({"tool_choice": {"type": "allowed_tools"}}, "`tool_choice.allowed_tools` is required"),
        ({"tools": [tool("f"), tool("f", description="Other")]}, 'repeats "f"'),
        ({"functions": [{"name": "f"}]}, "Send each in `tools`"),
        ({"allowed_token_ids": []}, "`allowed_token_ids`"),
        ({"allowed_token_ids": [10**6]}, "ids run from 0"),
        ({"allowed_token_ids": [5], **CHOICE}, "cannot be combined"),
        ({"response_format": {"type": "json_object"}, **CHOICE}, "only one of"),
        ({"structured_outputs": {}}, "exactly one of"),
        ({"structured_outputs": {"regex": "[a-"}}, "`structured_outputs` cannot be used"),
        ({"guided_choice": ["a"]}, "Use `structured_outputs.choice`"),
    ],
)
def test_a_refusal_says_what_is_wrong(qwen3, fields, said):
    assert said in qwen3.refusal(CHAT, messages=user("Hi"), **fields)["message"]


def test_another_services_request_is_told_what_to_use(qwen3):
    with pytest.raises(openai.NotFoundError, match="stores nothing"):
        client(qwen3).responses.retrieve("resp_1")
    assert "must end in /v1" in qwen3.refusal(COMPLETIONS.removeprefix("/v1"), 404)["message"]
    error = qwen3.refusal(documents=["Owls hoot."])
    assert error["param"] == "documents" and "/v1/rerank" in error["message"]
