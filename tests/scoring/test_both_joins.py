"""Where the text does not settle the separator, the join with more mass is used."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support.made_up import MadeUpModel
from tests.support.openai_client import user
from tests.support.reference import TOLERANCE
from tests.support.scripted import scripted
from tests.support.texts import intent_labels, words

SALT = {"prompt": "Salt dissolves in water. Yes or no.", "candidates": ["Yes", "No"]}


def numbers(reply):
    """All but the id, the work done, and the bound on what a search left unread."""
    entries = [
        value
        for entry in reply["candidates"]
        for value in (entry["candidate"], entry["logprob"], entry["first_token_logprob"])
    ]
    top = [entry["id"] for entry in reply.get("top_logprobs", ())]
    usage = [reply["usage"][name] for name in ("prompt_tokens", "candidate_tokens")]
    codes = [notice["code"] for notice in reply["warnings"]]
    whole = [reply[name] for name in ("separator", "choice", "candidate_mass")]
    return [*whole, *reply["probabilities"].values(), *entries, *top, *usage, *codes]


@pytest.mark.parametrize(
    ("prompt", "candidates", "expected"),
    [
        (SALT["prompt"], SALT["candidates"], " "),
        ("red, green,", ["blue", "dark yellow"], " "),
        ("total = 7 * 6 =", ["42", "13"], " "),
        ("import sys\nsys.", ["argv", "exit"], ""),
        ("The year is 20", ["19", "21"], ""),
        ("The train leaves at 12:", ["30", "45"], ""),
        ("He counted to 3.", [")", "Then he"], " "),
    ],
)
def test_the_join_is_the_one_that_the_reference_prefers(
    smol, reference, prompt, candidates, expected
):
    def mass(separator):
        texts = (reference.tokenizer.encode(prompt + separator + each) for each in candidates)
        return sum(math.exp(sum(reference.token_logprobs(ids[:1], ids[1:]))) for ids in texts)

    reply = smol.score(prompt=prompt, candidates=candidates)
    assert reply["separator"] == max(("", " "), key=mass) == expected
    reference.check(reply, prompt, [expected + candidate for candidate in candidates])


@pytest.mark.parametrize(
    "options",
    [
        {"top_logprobs": 3},
        {"mode": "first_token"},
        {"eos": True},
        {"top_candidates": 2, "candidates": ["Yes", "No", *intent_labels(40)]},
        {
            "prompt": None,
            "messages": [*user("Is salt salty?"), {"role": "assistant", "content": "Well,"}],
            "candidates": ["yes", "no"],
        },
    ],
)
def test_every_option_gives_what_the_named_join_does(smol, options):
    asked = SALT | options
    assert numbers(smol.score(**asked)) == approx(
        numbers(smol.score(**asked, separator=" ")), abs=TOLERANCE
    )


def test_the_context_is_computed_once(tree):
    prompt = words(90, "two joins") + ". It is called,"
    usage = tree.score(prompt=prompt, candidates=["the end", "a start"])["usage"]
    assert usage["computed_tokens"] == usage["prompt_tokens"] - usage["cached_tokens"] + 4


def test_a_search_reads_little_of_either_join(tree):
    candidates = ["three", *(words(6, n).strip() for n in range(60))]
    asked = {"prompt": "One, two,", "candidates": candidates}
    best, whole = tree.score(**asked, top_candidates=1), tree.score(**asked)
    assert (best["separator"], best["choice"]) == (whole["separator"], "three")
    assert best["usage"]["computed_tokens"] < whole["usage"]["computed_tokens"] / 5


@pytest.fixture(scope="module")
def made_up():
    with scripted(MadeUpModel()) as service:
        yield service


@settings(max_examples=120)
@given(
    st.sampled_from(["It cost 12", "One, two,", "Say it.", "See (", "x ="]),
    st.lists(st.text("ab .)7", min_size=1, max_size=9), min_size=1, max_size=60, unique=True),
    st.sampled_from([{}, {"eos": True}, {"top_candidates": 2}, {"top_logprobs": 1}]),
)
def test_any_candidates_get_the_likelier_join(made_up, prompt, candidates, options):
    engine, candidates = made_up.engine, [*candidates, "z"]

    def mass(separator):
        end = [engine.tokenizer.eos_id] * ("eos" in options)
        texts = {(*engine.tokenizer.encode(prompt + separator + c), *end) for c in candidates}
        return sum(
            math.exp(sum(engine.logprob(ids[:n], ids[n]) for n in range(1, len(ids))))
            for ids in texts
            if not any(ids[:n] in texts for n in range(len(ids)))
        )

    asked = {"prompt": prompt, "candidates": candidates, **options}
    named = made_up.score(**asked, separator=max(("", " "), key=mass))
    assert numbers(made_up.score(**asked)) == numbers(named)


@pytest.mark.parametrize(
    ("asked", "joins"),
    [
        ({"prompt": "It is"}, 1),
        ({"prompt": "It is,\n"}, 1),
        ({"prompt": "It is,"}, 2),
        ({"prompt": "It is,", "separator": ""}, 1),
        ({"prompt": "It is,", "fallback_separator": " "}, 1),
    ],
)
def test_only_an_open_join_costs_more(made_up, asked, joins):
    made_up.engine.queries.clear()
    made_up.score(**asked, candidates=["hot", "cold"])
    (query,) = made_up.engine.queries
    assert len(query.wanted(0)) == 2 * joins


@pytest.mark.parametrize("as_task", [False, True])
def test_admission_counts_both_joins_before_any_work(as_task):
    labels = [words(5, n).strip() for n in range(60)]

    def batch(prompt):
        if as_task:
            task = {"prompt": "{text}", "candidates": labels}
            return {"task": task, "items": [{"input": {"text": prompt}}] * 10}
        return {"candidates": labels, "items": [{"prompt": prompt}] * 10}

    with scripted(max_request_tokens=4500) as service:
        assert service.refusal("/v1/score/batch", **batch("It is,"))["code"] == "too_many_tokens"
        assert service.engine.tokens == 0
        assert "error" not in service.post("/v1/score/batch", **batch("It is"))["data"][-1]


def test_the_prompts_own_token_is_no_candidates_first(made_up):
    reply = made_up.score(
        prompt="Say it.", candidates=[")", "yes", "no"], separator="", mode="first_token"
    )
    shown = [[token["token"] for token in entry["tokens"]] for entry in reply["candidates"]]
    assert shown == [[".)"], [".", "yes"], [".", "no"]]


@pytest.mark.parametrize("stored", [{}, {"fallback_separator": " "}])
def test_a_fit_keeps_its_join(made_up, stored):
    fit = {"model": made_up.engine.info.name, "temperature": 2.0, **stored}
    task = {"prompt": "{text}", "candidates": ["hot", "cold"], "fit": fit}
    joins = [
        made_up.score(task=task, input={"text": text})["separator"]
        for text in ("It is", *(f"It is {number}." for number in range(8)))
    ]
    assert joins == [" ", *[stored.get("fallback_separator", "")] * 8]
