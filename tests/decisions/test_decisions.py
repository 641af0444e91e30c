"""Typed decisions through their official clients."""

import subprocess
import sys
from pathlib import Path

import openai
import pytest
import typesafe_sdk
from pytest import approx

from scorer.adapters.decisions import Answer
from tests.support.made_up import MadeUpModel
from tests.support.reference import TOLERANCE
from tests.support.scripted import scripted
from tests.support.texts import WORDS, words

STATE = "I was charged twice and I am furious."
LEVELS = ["calm", "annoyed", "furious"]


def asked(server, instructions, options):
    """The same question as a task, which has its own test against transformers."""
    task = {"candidates": options, "question": {"state": STATE, "instructions": instructions}}
    return list(server.score(task=task)["probabilities"].values())


@pytest.fixture
def expected(tree):
    return (
        asked(tree, "Refund?", ["Yes", "No"])[0],
        asked(tree, "Team?", ["billing: Money", "shipping"]),
        asked(tree, "Mood?", LEVELS),
    )


def test_the_typesafe_client(tree, expected):
    with typesafe_sdk.TypeSafeClient(api_key="any", base_url=tree.url, timeout=120) as client:
        answers = client.system_one(
            STATE,
            {
                "refund": typesafe_sdk.Noul(instructions="Refund?"),
                "team": typesafe_sdk.Choice(
                    instructions="Team?", criteria={"billing": "Money", "shipping": None}
                ),
                "mood": typesafe_sdk.Score(instructions="Mood?", criteria=LEVELS),
            },
        ).answers
        assert client.models.list().models[0].name == tree.model
        with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="state"):
            client.system_one(words(9000, 0), {"a": typesafe_sdk.Noul(instructions="Long?")})
    refund, team, mood = expected
    assert answers["refund"].noul == approx(refund, abs=TOLERANCE)
    assert list(answers["team"].probabilities.values()) == approx(team, abs=TOLERANCE)
    assert answers["mood"].score == approx(mood[1] + 2 * mood[2], abs=TOLERANCE)


def test_the_openai_client(tree, expected):
    client = openai.OpenAI(base_url=f"{tree.url}/v1", api_key="any")
    choices = [{"value": "billing", "description": "Money"}, {"value": "shipping"}]
    questions = [
        {"type": "predicate", "name": "refund", "instructions": "Refund?"},
        {"type": "choice", "instructions": "Team?", "choices": choices},
        {
            "type": "score",
            "instructions": "Mood?",
            "levels": [{"label": level} for level in LEVELS],
        },
        {
            "type": "choice",
            "instructions": "Angry?",
            "choices": [{"value": True}, {"value": False}],
        },
    ]
    message = {"role": "user", "content": [{"type": "input_text", "text": STATE}]}
    reply = client.decisions.create(model="x", input=[message], questions=questions)
    refund, team, mood, angry = type(reply).model_validate(reply.model_dump()).answers
    assert (refund.name, refund.probability) == ("refund", approx(expected[0], abs=TOLERANCE))
    assert [entry.probability for entry in team.probabilities] == approx(expected[1], abs=TOLERANCE)
    assert [entry.probability for entry in mood.probabilities] == approx(expected[2], abs=TOLERANCE)
    assert isinstance(angry.choice, bool) and 0 < refund.label_mass <= 1
    image = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
    with pytest.raises(openai.BadRequestError, match="reads only text"):
        client.decisions.create(model="x", input=[image], questions=questions)


@pytest.mark.parametrize("keys", [(), ("a-key",)], ids=["without a key", "with a key"])
def test_jevcompat_finds_it_conformant(keys):
    with scripted(MadeUpModel(), api_key=keys) as server:
        command = [Path(sys.executable).with_name("jevcompat"), "test", server.url]
        command += [f"--key={key}" for key in keys]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.splitlines()[-1].startswith("conformant"), (
        result.stdout
    )


@pytest.mark.parametrize("name", ["qwen3", "hybrid"])
def test_sixteen_questions_compute_the_state_once(engines, name):
    questions = {word: {"type": "noul", "instructions": f"Any {word}?"} for word in WORDS[:16]}
    usage = engines(name).post("/v1/systemone", state=words(1000, "state"), questions=questions)[
        "usage"
    ]
    assert 1000 < usage["input_tokens"] < 1000 + 32 * 36 and usage["x_cached_tokens"] > 31 * 990


def test_confidence_follows_the_published_formulas():
    assert Answer([0.2, 0.7, 0.1], 1).choice_confidence == approx(0.55)
    assert Answer([0.2, 0.7, 0.1], 1).scale_confidence == approx(1 - 0.3 / (2 / 3))
    assert Answer([0.5, 0.0, 0.5], 1).scale_confidence == 0
