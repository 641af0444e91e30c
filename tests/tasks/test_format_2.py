"""Examples, hidden states and abstention in a task, against transformers."""

import base64
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.special import softmax

from scorer.errors import ScorerError
from scorer.tasks.files import load_task, save_task
from scorer.tasks.parsing import parse_task
from tests.support.reference import TOLERANCE
from tests.support.scripted import scripted

STORED = Path(__file__).parent / "stored"
SAMPLE = STORED / "fitted-task-v2.toml"
MOODS = {"good": "happy", "bad": ["sad", "gloomy"]}
SHOTS = [{"input": {"t": "We won"}, "label": "good"}, {"input": {"t": "{t} lost"}, "label": "bad"}]
PLAIN = {"prompt": "Text: {t}\nMood:", "candidates": ["happy", "sad"]}


def numbers(text, kind="<f4"):
    return np.frombuffer(base64.b64decode(text), kind).astype(float)


def states_of(reference, before, text, after):
    import torch

    start, stop, ids = (
        reference.tokenizer.encode(part) for part in (before, before + text, before + text + after)
    )
    hidden = reference.model.model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    scaled = [h[0].numpy() / np.sqrt((h[0].numpy() ** 2).mean(1, keepdims=True)) for h in hidden]
    means = [scaled[layer][len(start) : len(stop)].mean(0) for layer in (2, 8)]
    return np.concatenate([*means, scaled[25][-1], scaled[30][-1]])


def test_examples_come_before_a_prompt(tree, reference):
    task = {"prompt": "Moods {{all}}.\n\nText: {t}\nMood:", "candidates": MOODS, "examples": SHOTS}
    shown = "Moods {all}.\n\nText: We won\nMood: happy\n\nText: {t} lost\nMood: sad\n\n"
    items = [{"input": {"t": text}} for text in ("Rain", "Sun", "Fog")]
    replies = tree.post("/v1/score/batch", task=task, items=items)["data"]
    good = replies[0] | {"candidates": replies[0]["candidates"][:1]}
    reference.check(good, f"{shown}Text: Rain\nMood:", [" happy"])
    computed = sum(reply["usage"]["computed_tokens"] for reply in replies)
    assert computed < 2 * good["usage"]["prompt_tokens"]


@pytest.mark.parametrize("begun", ["", "Mood:"])
def test_examples_are_earlier_turns_of_a_chat(tree, begun):
    def turns(text, answer):
        said = [{"role": "assistant", "content": f"{begun} {answer}".strip()}]
        return [{"role": "user", "content": text}, *(said if begun or answer else [])]

    system = [{"role": "system", "content": "Name the mood."}]
    task = {"messages": system + turns("{t}", ""), "candidates": MOODS, "examples": SHOTS}
    by_hand = system + turns("We won", "happy") + turns("{t} lost", "sad") + turns("Rain", "")
    assert tree.score(task=task, input={"t": "Rain"})["probabilities"] == approx(
        tree.score(messages=by_hand, candidates=MOODS)["probabilities"], abs=TOLERANCE
    )


@pytest.mark.parametrize(
    ("task", "content"),
    [
        (
            {"messages": [{"role": "user", "content": "Mood of:\n{t}\nOne word."}]},
            "Mood of:\n%s\nOne word.",
        ),
        (
            {"question": {"state": "{t}", "instructions": "Mood?"}, "candidates": ["up", "down"]},
            "```\n%s\n```\n\nMood?\nA) up\nB) down\nAnswer with only the letter.",
        ),
    ],
)
def test_states_are_those_of_the_inputs_own_tokens(tree, reference, task, content):
    before, after = reference.chat_text([{"role": "user", "content": content}]).split("%s")
    inputs = [{"t": "We lost the match"}, {}, {"t": ""}]
    read, missing, empty = tree.post("/v1/score/states", task=task, inputs=inputs)["data"]
    expected = states_of(reference, before, "We lost the match", after)
    assert numbers(read["states"]) == approx(expected, abs=TOLERANCE)
    assert missing["error"]["code"] == "missing_input" and "states" in empty


@pytest.mark.parametrize(
    ("text", "choice", "abstained"),
    [("The jug came cracked", "damaged_item", False), ("Who painted the Mona Lisa?", None, True)],
)
def test_a_stored_version_2_task_keeps_its_meaning(tree, reference, text, choice, abstained):
    data = tomllib.loads(SAMPLE.read_text())
    hidden, (shot,) = data["fit"]["hidden"], data["examples"]
    before = (
        f"Each text has one category.\n\nText: {shot['input']['text']}\n"
        f"Category: {data['candidates'][shot['label']]}\n\nText:"
    )
    states = states_of(reference, before, f" {text}", "\nCategory:")
    standard = (states - numbers(hidden["centre"])) / numbers(hidden["spread"])
    weights, centroids = (
        numbers(hidden[k], "<f2").reshape(3, -1) for k in ("weights", "centroids")
    )
    shares = softmax(weights @ standard + data["fit"]["bias"])
    distance = np.sqrt(((centroids - standard) ** 2).mean(axis=1)).min()

    task = load_task(str(SAMPLE)).as_data()
    reply = tree.score(task=task, input={"text": text})
    assert list(reply["probabilities"].values()) == approx(shares, abs=TOLERANCE)
    assert reply["abstained"] is abstained and choice in (None, reply["choice"])
    assert "candidate_mass" not in reply and reply["candidates"] == []
    for margin in (-TOLERANCE, TOLERANCE):
        edge = task | {"abstain": {"beyond": distance + margin}}
        assert tree.score(task=edge, input={"text": text})["abstained"] is (margin < 0)


def test_an_old_task_that_is_saved_again_loses_nothing(tmp_path):
    for path in (STORED / "fitted-task-v1.toml", SAMPLE):
        save_task(task := load_task(str(path)), tmp_path / "again.toml")
        assert load_task(str(tmp_path / "again.toml")).as_data() == task.as_data() | {"version": 3}


def test_abstaining_by_hand():
    with scripted() as service:  # Its labels are equally likely.
        for below, abstained in ((0.5, False), (0.51, True)):
            reply = service.score(task=PLAIN | {"abstain": {"below": below}}, input={"t": "a"})
            assert (reply["abstained"], reply["choice"]) == (abstained, "happy")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"examples": SHOTS}, '"good" in example 1'),
        ({"examples": [{"input": {}, "label": "sad"}]}, "example 1: `input` has no `t`"),
        ({"abstain": {"beyond": 1}}, "--target-accuracy"),
        ({"abstain": {"below": 80}}, "abstain.below"),
    ],
)
def test_a_bad_task_is_refused(fields, cause):
    with pytest.raises(ScorerError, match=cause):
        parse_task(PLAIN | fields)


@pytest.mark.parametrize("name", ["centre", "spread", "weights", "centroids"])
def test_a_damaged_fit_is_refused(name):
    data = tomllib.loads(SAMPLE.read_text())
    whole = base64.b64decode(data["fit"]["hidden"][name])
    for damaged, cause in ((whole[:-2], "sizes"), (b"\xff" * len(whole), "not finite")):
        data["fit"]["hidden"][name] = base64.b64encode(damaged).decode()
        with pytest.raises(ScorerError, match=cause):
            parse_task(data)


def test_a_fit_to_states_is_not_told_to_mend_its_prompt(tree):
    fitted = tomllib.loads(SAMPLE.read_text()) | {"candidate_logprobs": True, "examples": []}
    fitted["candidates"] = dict(zip(fitted["candidates"], ("zebra", "oboe", "Peru"), strict=True))
    unfitted = {name: value for name, value in fitted.items() if name not in ("fit", "abstain")}
    replies = [tree.score(task=task, input={"text": "It broke"}) for task in (unfitted, fitted)]
    assert [[notice["code"] for notice in r["warnings"]] for r in replies] == [["low_mass"], []]
