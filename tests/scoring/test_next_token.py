"""What follows the whole prompt does not depend on the candidates."""

import math

import pytest
from pytest import approx

from tests.support.openai_client import user
from tests.support.reference import TOLERANCE

IDS = [17, 260, 7042]
RIVER = user("Name a long river.")


def notices(reply):
    return {notice["code"]: notice["message"] for notice in reply["warnings"]}


@pytest.mark.parametrize(
    ("asked", "candidates"),
    [
        ({"messages": RIVER}, ["Nile", "   Amazon"]),
        ({"prompt": "The longest river is the "}, ["Nile", "Amazon"]),
        ({"prompt": "We crossed the riv", "separator": ""}, ["er", "al"]),
        ({"prompt": "riv", "separator": "", "mode": "first_token"}, ["er", "al"]),
    ],
)
def test_next_tokens_follow_the_whole_prompt(smol, reference, asked, candidates):
    ids = reference.tokenizer.encode(asked.get("prompt") or reference.chat_text(RIVER))
    computed = smol.metric('scorer_tokens_total{source="computed"}')
    reply = smol.score(**asked, candidates=candidates, top_logprobs=3, logprob_token_ids=IDS)
    assert reply["usage"]["prompt_tokens"] < max(len(ids), 2)
    after = reference.next_logprobs(ids)
    assert [entry["id"] for entry in reply["top_logprobs"]] == after.topk(3).indices.tolist()
    top = [entry["logprob"] for entry in reply["top_logprobs"]]
    assert top == approx(after.topk(3).values.tolist(), abs=TOLERANCE)
    assert reply["token_id_logprobs"] == approx(after[IDS].tolist(), abs=TOLERANCE)
    computed = smol.metric('scorer_tokens_total{source="computed"}') - computed
    assert reply["usage"]["computed_tokens"] == computed


def test_low_mass_names_what_follows_the_whole_prompt(tree):
    plain, spanning = (
        notices(tree.score(messages=RIVER, candidates=["Tuba", other]))["low_mass"]
        for other in ("Oboe", "   Oboe")
    )
    assert plain.partition("preferred")[2] == spanning.partition("preferred")[2]


@pytest.mark.parametrize(
    ("prompt", "candidates", "low"),
    [
        ("The capital of Italy is ", ["Rome", "Milan"], False),
        ("The capital of Italy is ", ["tuba", "oboe"], True),
        ("My favourite animal is the elep", ["hant", "hants"], False),
        ("Yesterday I bought a new comput", ["er", "ers"], False),
        ("Yesterday I bought a new comput", ["ation", "ational"], True),
    ],
)
def test_the_prompts_own_tail_does_not_count_as_low_mass(tree, prompt, candidates, low):
    assert (
        "low_mass" in notices(tree.score(prompt=prompt, candidates=candidates, separator=""))
    ) == low


def test_no_second_read_is_made_without_need(tree):
    asked = {"prompt": "The capital of Spain is ", "candidates": ["Madrid", "Rome"]}
    usage = tree.score(**asked)["usage"]
    assert usage["computed_tokens"] == usage["prompt_tokens"] - usage["cached_tokens"]


@pytest.mark.parametrize(("place", "text"), [({}, "Ice is"), ({"read_after": "prompt"}, "Ice is ")])
def test_a_fit_reads_its_tokens_where_it_was_fitted(tree, reference, place, text):
    fit = {"model": tree.model, "token_ids": [260], "weights": [[0.5], [0.0]], **place}
    task = {"prompt": "{thing} is ", "candidates": ["hot", "cold"], "fit": fit}
    reply = tree.score(task=task, input={"thing": "Ice"}, logprob_token_ids=IDS)
    read, whole = (
        reference.next_logprobs(reference.tokenizer.encode(t)) for t in (text, "Ice is ")
    )
    hot, cold = reply["candidates"]
    assert math.log(hot["probability"] / cold["probability"]) == approx(
        hot["logprob"] - cold["logprob"] + 0.5 * read[260].item(), abs=TOLERANCE
    )
    assert reply["token_id_logprobs"] == approx(whole[IDS].tolist(), abs=TOLERANCE)


def test_a_name_that_the_template_drops_reaches_the_model(tree, reference):
    said = [("Ines", "I like tea."), ("Omar", "I like rain."), ("Yuki", "Who likes tea?")]
    messages = [{"role": "user", "name": name, "content": text} for name, text in said]
    text = reference.chat_text([{"role": "user", "content": ": ".join(each)} for each in said])
    reply = tree.score(messages=messages, candidates=["Ines", "Omar"])
    reference.check(reply, text, ["Ines", "Omar"], chat=True)
    chat = tree.post("/v1/chat/completions", messages=messages, max_tokens=1)
    assert chat["usage"]["prompt_tokens"] == reply["usage"]["prompt_tokens"]
