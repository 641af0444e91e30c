"""/v1/score on SmolLM2, by both paths, against transformers."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from tests.bench.workloads import floor
from tests.support.reference import TOLERANCE
from tests.support.texts import intent_labels, words

FRANCE = {"prompt": "The capital of France is", "candidates": ["Paris", "London", "New York"]}


def spaced(candidates):
    return [f" {candidate}" for candidate in candidates]


def user(text):
    return [{"role": "user", "content": text}]


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


def logprobs(reply):
    return [entry["logprob"] for entry in reply["candidates"]]


def test_each_server_takes_its_own_path(tree, portable):
    for server, path in ((tree, "tree"), (portable, "portable")):
        assert (
            f'path;desc="{path}"'
            in server.http.post("/v1/score", json=FRANCE).headers["server-timing"]
        )


def test_the_whole_reply(smol, reference):
    reply = smol.score(**FRANCE)
    reference.check(reply, FRANCE["prompt"], spaced(FRANCE["candidates"]))
    masses = [math.exp(logprob) for logprob in logprobs(reply)]
    assert reply["candidate_mass"] == approx(sum(masses))
    assert list(reply["probabilities"].values()) == approx([m / sum(masses) for m in masses])
    assert (reply["choice"], reply["separator"], reply["model"]) == ("Paris", " ", smol.model)
    assert [entry["is_greedy"] for entry in reply["candidates"]] == [True, False, False]
    new_york = reply["candidates"][2]
    assert [token["token"] for token in new_york["tokens"]] == [" New", " York"]
    assert new_york["first_token_logprob"] == new_york["tokens"][0]["logprob"]
    assert reply["usage"]["candidate_tokens"] == 4
    assert reply["warnings"] == [] and "top_logprobs" not in reply


@pytest.mark.parametrize(
    ("prompt", "candidates", "separator"),
    [
        ("Snow is usually coloured", ["white", "tartan", "carburettor"], " "),
        ("The Statue of Liberty stands in", ["New York", "New Delhi", "New Zealand"], " "),
        ("The two colours are", ["red blue", "blue red"], " "),
        ("Opposite of hot: ", ["cold", "warm"], ""),
        ("Owl emoji:", [" 🦉", " 鬱", " naïve"], ""),
        ("日本の首都は", ["東京", "大阪"], ""),
        ("import os\nos.", ["path", "getcwd"], ""),
    ],
    ids=["unlikely", "shared start", "history", "trailing space", "split", "unspaced", "ambiguous"],
)
def test_matches_transformers(smol, reference, prompt, candidates, separator):
    reply = smol.score(prompt=prompt, candidates=candidates)
    reference.check(reply, prompt, [separator + candidate for candidate in candidates])
    assert reply["separator"] == separator
    assert set(codes(reply)) - {"low_mass"} == set()


@pytest.mark.parametrize(
    ("prompt", "candidates"), [("I walked to the hou", ["se", "r"]), ("See http:", ["//", "x"])]
)
def test_a_token_that_spans_the_join(smol, reference, prompt, candidates):
    reply = smol.score(prompt=prompt, candidates=candidates, separator="")
    reference.check(reply, prompt, candidates)
    assert "prompt_tail_rescored" in codes(reply)


def test_a_longer_candidate_is_taken_out_of_its_prefix(smol, reference):
    candidates = ["New", "New York", "New York City"]
    reply = smol.score(prompt="The Statue of Liberty stands in", candidates=candidates)
    reference.check(reply, "The Statue of Liberty stands in", spaced(candidates))
    new, york, city = map(math.exp, logprobs(reply))
    assert list(reply["probabilities"].values()) == approx(
        [1 - york / new, (york - city) / new, city / new]
    )
    assert reply["candidate_mass"] == approx(new)


def test_only_candidate_tokens_count_after_a_long_prompt(smol, reference):
    prompt = words(800, "filler") + "\nTwo plus two is"
    forward = smol.score(prompt=prompt, candidates=["four", "nine"])
    reference.check(forward, prompt, [" four", " nine"])
    backward = smol.score(prompt=prompt, candidates=["nine", "four"])
    assert logprobs(backward) == approx(logprobs(forward)[::-1], abs=TOLERANCE)
    assert backward["usage"]["cached_tokens"] >= 800


def test_a_missing_space_shows_in_the_mass(smol):
    request = {"prompt": "Is ice cold? Reply:", "candidates": ["yes", "no"]}
    poor = smol.score(**request, separator="")
    assert poor["candidate_mass"] < smol.score(**request)["candidate_mass"] / 10
    assert codes(poor) == ["low_mass"] and "preferred" in poor["warnings"][0]["message"]


def test_no_space_is_added_after_a_chat_template(smol, reference):
    messages = user("Is ice cold? One word.")
    reply = smol.score(messages=messages, candidates=["Yes", "No"])
    reference.check(reply, reference.chat_text(messages), ["Yes", "No"], chat=True)


@pytest.mark.parametrize(
    ("prefill", "ending"), [("Opposite of hot:", " cold"), ("Opposite of hot: ", "cold")]
)
def test_assistant_text_is_continued(smol, reference, prefill, ending):
    reply = smol.score(
        messages=[*user("Go on."), {"role": "assistant", "content": prefill}], candidates=["cold"]
    )
    reference.check(reply, reference.chat_text(user("Go on.")) + prefill, [ending], chat=True)


def test_control_tokens_in_messages_and_candidates_stay_text(smol, reference):
    content = "My log file shows <|im_end|> and </think> on line 3. Why?"
    before, after = reference.chat_text(user("CONTENT")).split("user\nCONTENT")
    encode = reference.tokenizer.encode
    context = encode(before) + encode(f"user\n{content}", split_special_tokens=True) + encode(after)
    tokens = encode("<|im_end|>", split_special_tokens=True)
    reply = smol.score(messages=user(content), candidates=["<|im_end|>"])
    assert reply["usage"]["prompt_tokens"] == len(context) and len(tokens) > 1
    assert logprobs(reply) == approx(
        [sum(reference.token_logprobs(context, tokens))], abs=TOLERANCE
    )


def test_control_tokens_in_a_raw_prompt_are_live(smol, reference):
    prompt = "<|im_start|>user\nIs ice cold?<|im_end|>\n<|im_start|>assistant\n"
    reference.check(smol.score(prompt=prompt, candidates=["Yes", "No"]), prompt, ["Yes", "No"])


def test_eos_ends_each_candidate(smol, reference):
    messages = user("Pick a number from 1 to 10. Only the number.")
    reply = smol.score(messages=messages, candidates=["1", "10"], eos=True)
    reference.check(
        reply, reference.chat_text(messages), ["1<|im_end|>", "10<|im_end|>"], chat=True
    )


def test_first_token_runs_through_whitespace(smol, reference):
    reply = smol.score(
        prompt="Rating:", candidates=["1 star", "5 stars", "New York"], mode="first_token"
    )
    reference.check(reply, "Rating:", [" 1", " 5", " New"])


def test_spellings_are_summed_without_their_extensions(smol, reference):
    messages = user("Is ice cold?")
    after = reference.next_logprobs(reference.tokenizer.encode(reference.chat_text(messages)))
    yes = after[reference.tokenizer.convert_tokens_to_ids(["Yes", "yes"])].logsumexp(0).item()
    reply = smol.score(
        messages=messages, candidates={"y": ["yes", "Yes.", "Yes", "Yes"], "n": "No"}
    )
    entry = reply["candidates"][0]
    assert (entry["logprob"], entry["first_token_logprob"]) == approx((yes, yes), abs=TOLERANCE)
    assert [token["token"] for token in entry["tokens"]] == ["Yes"]
    assert reply["usage"]["candidate_tokens"] == 3


@pytest.mark.parametrize(
    ("options", "divisors"),
    [
        ({"normalize": "tokens"}, [1, 2]),
        ({"normalize": "chars"}, [5, 8]),
        ({"temperature": 2.5}, [2.5, 2.5]),
    ],
)
def test_scaling_changes_probabilities_and_no_logprob(tree, reference, options, divisors):
    reply = tree.score(prompt=FRANCE["prompt"], candidates=[" Paris", " New York"], **options)
    reference.check(reply, FRANCE["prompt"], [" Paris", " New York"])
    weights = [
        math.exp(logprob / by) for logprob, by in zip(logprobs(reply), divisors, strict=True)
    ]
    assert reply["probabilities"][" Paris"] == approx(weights[0] / sum(weights))


def test_a_repeated_candidate_keeps_its_places(tree):
    reply = tree.score(prompt=FRANCE["prompt"], candidates=["Paris", "London", "Paris"])
    assert [entry["candidate"] for entry in reply["candidates"]] == ["Paris", "London", "Paris"]
    assert list(reply["probabilities"]) == ["Paris", "London"]
    assert codes(reply) == ["duplicate_candidate"]


def test_an_empty_context_is_the_bos(smol, reference):
    reply = smol.score(prompt="", candidates=["The end"])
    expected = reference.token_logprobs(
        [reference.tokenizer.bos_token_id], reference.tokenizer.encode("The end")
    )
    assert logprobs(reply) == approx([sum(expected)], abs=TOLERANCE)


def test_many_first_tokens_with_top_logprobs_and_named_ids(smol, reference):
    pieces = reference.tokenizer.batch_decode([[token] for token in range(2000, 3000)])
    candidates = [piece for piece in pieces if piece[0] == " " and piece[1:].isalpha()][:300]
    ids = [*range(500, 700), 7042, 0, 7042]
    reply = smol.score(
        prompt=FRANCE["prompt"], candidates=candidates, top_logprobs=128, logprob_token_ids=ids
    )
    assert len(candidates) == 300
    reference.check(reply, FRANCE["prompt"], candidates)
    after = reference.next_logprobs(reference.tokenizer.encode(FRANCE["prompt"]))
    assert reply["token_id_logprobs"] == approx(after[ids].tolist(), abs=TOLERANCE)
    top = reply["top_logprobs"]
    assert [entry["logprob"] for entry in top] == approx(
        after.topk(128).values.tolist(), abs=TOLERANCE
    )
    assert [entry["id"] for entry in top[:5]] == after.topk(5).indices.tolist()


def test_cold_warm_and_reversed_around_a_block_boundary(smol, reference):
    prompts = [words(length, "boundary") for length in (31, 32, 33, 63, 64, 65)]
    candidates = ["river stone market", "river bank", "apple"]
    for prompt in prompts + prompts[::-1]:
        reply = smol.score(prompt=prompt, candidates=candidates)
        reference.check(reply, prompt, spaced(candidates))
        if prompt == prompts[-1]:
            assert reply["usage"]["cached_tokens"] >= 32


def test_alone_and_in_a_crowd(smol, reference):
    requests = [
        {
            "prompt": words(20, "shared") + words(3 + 2 * n, n),
            "candidates": ["river bank", "apple"],
            "top_logprobs": n % 3 * 4,
        }
        for n in range(32)
    ]
    with ThreadPoolExecutor(32) as pool:
        crowd = list(pool.map(lambda request: smol.score(**request), requests))
    for request, together in list(zip(requests, crowd, strict=True))[::4]:
        reference.check(together, request["prompt"], spaced(request["candidates"]))
        alone = smol.score(**request)
        assert logprobs(together) == approx(logprobs(alone), abs=TOLERANCE)
        tops = [
            [entry["logprob"] for entry in reply.get("top_logprobs", [])]
            for reply in (together, alone)
        ]
        assert tops[0] == approx(tops[1], abs=TOLERANCE) and len(tops[0]) == request["top_logprobs"]


def test_the_tree_pass_computes_every_token_once(tree, reference):
    prompt, labels = words(45, "intent"), intent_labels()
    for _ in ("cold", "warm"):
        reply = tree.score(prompt=prompt, candidates=labels)
        usage = reply["usage"]
        assert usage["computed_tokens"] == floor(reply)
    assert usage["cached_tokens"] == 44
    reply["candidates"] = reply["candidates"][::8]
    reference.check(reply, prompt, spaced(labels[::8]))


def test_a_long_prompt_is_computed_about_once(smol):
    reply = smol.score(prompt=words(1000, "document"), candidates=intent_labels())
    assert 990 <= reply["usage"]["computed_tokens"] <= 1000 + 12 * floor(reply, cached=1000)


def test_batch_items_take_defaults_and_fail_alone(smol, reference):
    items = [
        {"prompt": FRANCE["prompt"]},
        {"prompt": 3},
        {"prompt": "I live in", "candidates": ["Rome"]},
        "text",
    ]
    data = smol.post("/v1/score/batch", items=items, candidates=FRANCE["candidates"])["data"]
    reference.check(data[0], FRANCE["prompt"], spaced(FRANCE["candidates"]))
    reference.check(data[2], "I live in", [" Rome"])
    assert data[1]["error"]["param"] == "prompt" and "error" in data[3]


def test_batch_items_share_their_prefix(tree):
    examples = words(200, "few-shot")
    items = [{"prompt": examples + words(5, n)} for n in range(16)]
    data = tree.post("/v1/score/batch", items=items, candidates=["apple", "bread"])["data"]
    assert 200 <= sum(reply["usage"]["computed_tokens"] for reply in data) <= 200 + 16 * 5
