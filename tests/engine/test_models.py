"""Other model families, each by the path that is valid for it, against transformers."""

import pytest

from tests.support.reference import TOLERANCE, reference_for
from tests.support.texts import intent_labels, words

# The hybrid runs only in bfloat16, whose 8 bits of precision cannot meet the float32 bound.
BFLOAT16_TOLERANCE = 0.02


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "sliding", "hybrid", "tiny_portable"])
def test_matches_transformers_cold_and_warm(engines, family):
    path = "portable" if family == "tiny_portable" else "tree"
    server = engines(family)
    tolerance = BFLOAT16_TOLERANCE if family == "hybrid" else TOLERANCE
    labels = intent_labels(3 if family == "gpt2" else 30)
    preamble = "Start" + words(300, family)
    for prompt in ["Short", *(preamble + words(9, n) for n in (1, 2, 3, 3))]:
        response = server.http.post("/v1/score", json={"prompt": prompt, "candidates": labels})
        assert f'path;desc="{path}"' in response.headers["server-timing"]
        reference_for(server.model).check(
            response.json(), prompt, [f" {label}" for label in labels], tolerance
        )
    assert response.json()["usage"]["cached_tokens"] >= 288


@pytest.mark.parametrize("family", ["qwen3", "hybrid"])
def test_at_the_context_limit(engines, family):
    server = engines(family)
    tolerance = BFLOAT16_TOLERANCE if family == "hybrid" else TOLERANCE
    for length in (2045, 2046):
        prompt = words(length, "limit")
        reply = server.score(prompt=prompt, candidates=["river bank", "apple"])
        reference_for(server.model).check(reply, prompt, [" river bank", " apple"], tolerance)
    error = server.refusal(prompt=words(2047, "limit"), candidates=["river bank", "apple"])
    assert error["code"] == "context_length_exceeded"
    assert all(number in error["message"] for number in ("2047", "2049", "2048"))


def test_bfloat16_makes_no_false_ties(hybrid):
    reply = hybrid.score(
        prompt="Is ice cold?", candidates=["yes"], logprob_token_ids=list(range(1000, 2000))
    )
    # A few collide even in float32. A bfloat16 output layer has only 128 values an octave.
    assert len(set(reply["token_id_logprobs"])) > 990


def test_sentencepiece_has_one_bos_and_no_dummy_space(sliding):
    reference = reference_for(sliding.model)
    reply = sliding.score(prompt="Pick a letter:", candidates=[" C", " D"])
    reference.check(reply, "Pick a letter:", [" C", " D"])
    assert [[t["token"] for t in entry["tokens"]] for entry in reply["candidates"]] == [
        [" C"],
        [" D"],
    ]

    messages = [{"role": "user", "content": "Good morning"}]
    reply = sliding.score(messages=messages, candidates=["A", "B"], eos=True)
    reference.check(reply, reference.chat_text(messages), ["A<|end|>", "B<|end|>"], chat=True)


@pytest.mark.parametrize("variables", [{}, {"enable_thinking": True}])
def test_thinking_is_off_unless_asked_for(qwen3, variables):
    reference = reference_for(qwen3.model)
    messages = [{"role": "user", "content": "Is 9 odd? Say Yes or No."}]
    text = reference.chat_text(messages, enable_thinking=bool(variables))
    assert ("</think>" in text) != bool(variables)
    reply = qwen3.score(messages=messages, candidates=["Yes", "No"], chat_template_kwargs=variables)
    reference.check(reply, text, ["Yes", "No"], chat=True)


def test_padding_ids_do_not_break_decoding(sliding):
    reply = sliding.score(prompt="Good", candidates=["morning"], top_logprobs=128)
    real = len(reference_for(sliding.model).tokenizer)
    assert {entry["token"] for entry in reply["top_logprobs"] if entry["id"] >= real} == {""}
