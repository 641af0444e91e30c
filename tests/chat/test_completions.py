"""/v1/completions and the tokenizer's routes."""

import math

import numpy as np
import pytest

from tests.support.openai_client import COMPLETIONS, complete, favouring, token_ids
from tests.support.reference import TOLERANCE, reference_for
from tests.support.texts import words

KETTLE = "The kettle is on"


@pytest.mark.parametrize("name", ["tree", "gpt2", "qwen3", "sliding"])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_gives_the_prompts_logprobs(engines, name, max_tokens):
    server = engines(name)
    reference = reference_for(server.model)
    ids = reference.tokenizer.encode(KETTLE)
    expected = reference.token_logprobs(ids[:1], ids[1:])
    expected += [reference.next_logprobs(ids).max().item()] * max_tokens
    options = {"echo": True, "logprobs": 1, "max_tokens": max_tokens}
    (as_text,) = complete(server, KETTLE, **options).choices
    reply = complete(server, [ids, ids[:1], ids[:2]], **options)
    for choice in (as_text, reply.choices[0]):
        first, *rest = choice.logprobs.token_logprobs
        assert (first, choice.logprobs.top_logprobs[0]) == (None, None)
        assert rest == pytest.approx(expected, abs=TOLERANCE)
    assert as_text.text.startswith(KETTLE) and (max_tokens or as_text.text == KETTLE)
    assert as_text.logprobs.text_offset[len(ids) :] == [len(KETTLE)] * max_tokens
    lengths = [len(choice.logprobs.tokens) - max_tokens for choice in reply.choices]
    assert lengths == [len(ids), 1, 2]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        len(ids) + 3,
        3 * max_tokens,
    )


def test_lm_evaluation_harness_reads_what_score_reads(smol):
    context, endings = "The capital of France is", [" Paris", " New York", " the"]
    prompts = [token_ids(smol, context + ending) for ending in endings]
    reply = smol.post(
        COMPLETIONS, model="x", prompt=prompts, temperature=0, max_tokens=1, logprobs=1, seed=1234,
        echo=True,
    )  # fmt: skip
    scored = smol.score(prompt=context, candidates=endings)["candidates"]
    part = slice(len(token_ids(smol, context)), -1)
    assert {candidate["is_greedy"] for candidate in scored} == {True, False}
    for choice, candidate in zip(reply["choices"], scored, strict=True):
        values, tops = (choice["logprobs"][key][part] for key in ("token_logprobs", "top_logprobs"))
        assert sum(values) == pytest.approx(candidate["logprob"], abs=TOLERANCE)
        assert (values == [max(top.values()) for top in tops]) == candidate["is_greedy"]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["tree", "gpt2", "qwen3", "sliding"])
def test_echoes_compute_their_shared_tokens_once(engines, name):
    """In one request, and then in another behind the same examples."""
    import torch

    server, examples = engines(name), words(150, "examples")
    reference = reference_for(server.model)
    for question in ("first", "second"):
        start = reference.tokenizer.encode(examples + words(10, question))
        prompts = [[*start, 300 + n, 400, 401] for n in range(4)]
        reply = complete(server, prompts, echo=True, logprobs=2, max_tokens=1)
        for ids, choice in zip(prompts, reply.choices, strict=True):
            rows = reference.model(torch.tensor([ids])).logits[0].log_softmax(-1)
            expected = [rows[n, token].item() for n, token in enumerate(ids[1:])]
            expected.append(rows[-1].max().item())
            assert choice.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=TOLERANCE)
            tops = [sorted(top.values())[-2:][::-1] for top in choice.logprobs.top_logprobs[1:]]
            assert np.abs(np.array(tops) - rows.topk(2).values.numpy()).max() <= TOLERANCE
        shared = len(reference.tokenizer.encode(examples)) if question == "second" else 0
        computed = reply.usage.prompt_tokens - reply.usage.prompt_tokens_details.cached_tokens
        assert computed <= len(start) - shared + 4 * 4


@pytest.mark.parametrize("fields", [{}, {"ignore_eos": True}])
def test_an_echo_ends_as_a_generation_does(tree, fields):
    prompt = "<|im_start|>user\nSay yes.<|im_end|>\n<|im_start|>assistant\nYes."
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 1, **fields}
    plain, echoed = (tree.post(COMPLETIONS, **body, echo=e)["choices"][0] for e in (False, True))
    assert plain["logprobs"]["tokens"] == echoed["logprobs"]["tokens"][-1:] == ["<|im_end|>"]
    assert plain["finish_reason"] == echoed["finish_reason"] == ("length" if fields else "stop")
    assert echoed["text"] == prompt + plain["text"]


def test_a_generated_eos_has_its_entry(gpt2):
    options = {"echo": True, "logprobs": 1, "logit_bias": favouring(gpt2, "<|endoftext|>")}
    (choice,) = complete(gpt2, KETTLE, max_tokens=1, **options).choices
    assert (choice.text, choice.finish_reason) == (KETTLE, "stop")
    assert choice.logprobs.tokens == ["The", " kettle", " is", " on", "<|endoftext|>"]


def test_filters_leave_every_value_finite(tree):
    options = {"echo": True, "logprobs": 3, "top_p": 0.01, "temperature": 1, "max_tokens": 2}
    logprobs = complete(tree, "purple ladder soup", **options).choices[0].logprobs
    for token, top in zip(logprobs.tokens[1:], logprobs.top_logprobs[1:], strict=True):
        assert len(top) in (3, 4) and token in top
        assert all(math.isfinite(value) and value > -100 for value in top.values())


def test_alternatives_that_are_spelled_alike_do_not_collapse(sliding):
    # SentencePiece has "a" both as a piece and as a byte. A padding id and its like spell nothing.
    tokenizer = reference_for(sliding.model).tokenizer
    prompt = [1, *(tokenizer.convert_tokens_to_ids(["a", "<0x61>"]) * 100)]
    choice = complete(sliding, prompt, echo=True, logprobs=20, max_tokens=0).choices[0]
    tops = choice.logprobs.top_logprobs[1:]
    assert {len(top) for top in tops} <= {20, 21}
    assert any(name.startswith("token_id:") for top in tops for name in top)
    assert [top["a"] for top in tops] == choice.logprobs.token_logprobs[1:]


def test_a_stream_equals_the_whole_reply(gpt2):
    prompts = ["Owl: 🦉 鬱", "One, two,"]
    options = {"echo": True, "logprobs": 2, "max_tokens": 6, "n": 2, "stop": ["ur,", "threeQ"]}
    whole = complete(gpt2, prompts, **options)
    *events, last = complete(
        gpt2, prompts, stream=True, stream_options={"include_usage": True}, **options
    )
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert [choice.text for choice in whole.choices[2:]] == ["One, two, three, fo"] * 2
    for choice in whole.choices:
        own = [event.choices[0] for event in events if event.choices[0].index == choice.index]
        assert choice.text.startswith(prompts[choice.index // 2])
        assert "".join(part.text for part in own) == choice.text
        assert [part.finish_reason for part in own if part.finish_reason] == [choice.finish_reason]
        for key in ("tokens", "text_offset", "token_logprobs"):
            streamed = [item for part in own for item in getattr(part.logprobs, key)]
            assert streamed == pytest.approx(getattr(choice.logprobs, key), abs=TOLERANCE)


def test_an_echo_may_fill_the_context(qwen3):
    ids = token_ids(qwen3, words(2048, 0))
    options = {"prompt": ids, "echo": True, "logprobs": 1}
    found = complete(qwen3, max_tokens=0, **options).choices[0].logprobs.token_logprobs
    expected = reference_for(qwen3.model).token_logprobs(ids[:-100], ids[-100:])
    assert len(found) == 2048 and found[-100:] == pytest.approx(expected, abs=TOLERANCE)
    assert "2049 in all" in qwen3.refusal(COMPLETIONS, max_tokens=1, **options)["message"]


def test_defaults(qwen3):
    reply = qwen3.post(COMPLETIONS, prompt=None, temperature=0)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (1, 16)
    assert reply["choices"][0]["logprobs"] is None


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": [50257]}, "prompt"),
        ({"prompt": [[1], [10**30]]}, "prompt"),
        ({"prompt": [-1]}, "prompt[0]"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [[]]}, "prompt"),
        ({"prompt": ["a", 1]}, "prompt"),
        ({"prompt": ["a"] * 9, "n": 128}, "prompt"),
        ({"prompt": "a" * 10**6}, "prompt"),
        ({"max_tokens": 1024}, "max_tokens"),
        ({"suffix": "end"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"logprobs": True}, "logprobs"),
    ],
)
def test_a_refusal_names_the_field(gpt2, fields, param):
    assert gpt2.refusal(COMPLETIONS, **{"prompt": "a", **fields})["param"] == param


@pytest.mark.parametrize("name", ["gpt2", "sliding"])
def test_the_tokenizers_routes_agree_with_transformers(engines, name):
    server, text = engines(name), "Good morning , 🦉\0 <|end|><|endoftext|>"
    tokenizer = reference_for(server.model).tokenizer
    reply = server.post("/tokenize", prompt=text, return_token_strs=True)
    assert reply["tokens"] == tokenizer.encode(text)
    assert reply["count"] == len(reply["token_strs"]) == len(reply["tokens"])
    bare = token_ids(server, text)
    assert bare == tokenizer.encode(text, add_special_tokens=False)
    assert server.post("/detokenize", tokens=bare) == {"prompt": text}
    assert server.refusal("/detokenize", tokens=[10**30])["param"] == "tokens"
    info = server.http.get("/tokenizer_info").json()
    assert (info["eos_token"], info["chat_template"]) == (
        tokenizer.eos_token,
        tokenizer.chat_template,
    )
