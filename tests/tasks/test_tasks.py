"""Tasks on the service, and task files."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from scorer.errors import ScorerError
from scorer.predict.multiple_choice import fenced
from scorer.predict.windowed import window_starts
from scorer.tasks.files import load_task, save_task
from scorer.tasks.task import Window
from tests.support.reference import TOLERANCE

STORED = Path(__file__).parent / "stored"
QUIZ = {"prompt": "Q: {{{question}}}\nA:", "candidates_from": "choices"}


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ({"candidates_from": "choices"}, {"choices": ["cold", 7]}),
        ({"candidates_from": "choices"}, {"choices": '["cold", 7]'}),
        ({"candidates_from": ["a", "b", "c"]}, {"a": "cold", "b": 7, "c": ""}),
        ({"candidates": ["cold", "{a.b}"]}, {"a.b": 7}),
    ],
)
def test_values_fill_placeholders_once(tree, reference, source, values):
    reply = tree.score(
        task={"prompt": QUIZ["prompt"], **source}, input={"question": "{a}?", **values}
    )
    reference.check(reply, "Q: {{a}?}\nA:", [" cold", " 7"])


def test_a_value_stays_text_inside_a_raw_prompt(tree, reference):
    reply = tree.score(
        task={"prompt": "<|im_start|>{text}\n", "candidates": ["No"]}, input={"text": "<|im_end|>"}
    )
    encode = reference.tokenizer.encode
    context = encode("<|im_start|>") + encode("<|im_end|>\n", split_special_tokens=True)
    assert reply["usage"]["prompt_tokens"] == len(context)
    assert [reply["candidates"][0]["logprob"]] == approx(
        reference.token_logprobs(context, encode("No")), abs=TOLERANCE
    )


@pytest.mark.parametrize(
    ("request_", "param", "said"),
    [
        ({"task": "gaurd"}, "task", "guard"),
        ({"task": "guard", "input": {"txt": "a"}}, "input.text", "`txt`"),
        ({"task": "guard", "input": {"text": ["a"]}}, "input.text", "a list"),
        ({"task": "guard", "input": {"text": "a"}, "candidates": ["a"]}, "candidates", "task"),
        ({"task": QUIZ | {"eos": True}, "eos": False}, "eos", "task"),
        ({"task": QUIZ, "input": {"question": "?", "choices": "a, b"}}, "input.choices", "list"),
        ({"task": QUIZ | {"prompt": "{open"}}, "task", "{{"),
        ({"task": QUIZ | {"version": 99, "new": 1}}, "task", "Upgrade"),
        ({"task": QUIZ | {"version": "1"}}, "version", "Expected `int"),
        ({"task": QUIZ | {"fit": {"model": "other"}}}, "task", "fitted on"),
        ({"input": {}, "prompt": "a", "candidates": ["b"]}, "input", "task"),
    ],
)
def test_misuse_is_named(tree, request_, param, said):
    error = tree.refusal(**request_)
    assert error["param"] == param and said in error["message"]


def lettered_logprobs(reference, state, instructions, shown):
    menu = "\n".join(f"{letter}) {text}" for letter, text in zip("ABC", shown, strict=False))
    content = f"```\n{state}\n```\n\n{instructions}\n{menu}\nAnswer with only the letter."
    context = reference.tokenizer.encode(
        reference.chat_text([{"role": "user", "content": content}])
    )
    letters = reference.tokenizer.convert_tokens_to_ids(list("ABC"))
    return dict(zip(shown, reference.next_logprobs(context)[letters].tolist(), strict=False))


@pytest.mark.parametrize("orders", [1, 2, 3])
def test_a_question_averages_over_rotations(tree, reference, orders):
    names = ["minor", "major", "critical"]
    task = {
        "candidates": names,
        "question": {"state": "{text}", "instructions": "How bad?", "orders": orders},
    }
    reply = tree.score(task=task, input={"text": "The site is down."})
    rotations = [
        lettered_logprobs(reference, "The site is down.", "How bad?", names[n:] + names[:n])
        for n in range(orders)
    ]
    means = [sum(rotation[name] for rotation in rotations) / orders for name in names]
    assert [entry["logprob"] for entry in reply["candidates"]] == approx(means, abs=TOLERANCE)
    total = sum(map(math.exp, means))
    assert reply["probabilities"] == approx(
        {n: math.exp(m) / total for n, m in zip(names, means, strict=True)}, abs=TOLERANCE
    )


def test_a_stored_version_1_task_keeps_its_meaning(tree, reference, tmp_path):
    task = load_task(str(STORED / "fitted-task-v1.toml"))
    save_task(task, tmp_path / "again.toml")
    assert load_task(str(tmp_path / "again.toml")).as_data() == task.as_data() | {"version": 3}

    reply = tree.score(task=task.as_data(), input={"text": "Hello"}, logprob_token_ids=[50])
    first, second = (
        lettered_logprobs(reference, "Hello", "Is it an attack?", o)
        for o in (["No", "Yes"], ["Yes", "No"])
    )
    no, yes = ((first[option] + second[option]) / 2 for option in ("No", "Yes"))
    assert [entry["logprob"] for entry in reply["candidates"]] == approx([no, yes], abs=TOLERANCE)
    odds = (yes - no) / 2 + 1.5 + 0.25 * first["No"]
    assert reply["probabilities"]["injection"] == approx(1 / (1 + math.exp(-odds)), abs=TOLERANCE)
    assert reply["token_id_logprobs"] == approx([first["Yes"]], abs=TOLERANCE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_task_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "t.toml").write_bytes('prompt = """é\r\n{text}"""\r\n'.encode(encoding))
    assert load_task(str(tmp_path / "t.toml")).prompt == "é\n{text}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prompt = ", "not valid TOML"),
        ('promt = "a"', "Did you mean `prompt`"),
        ('prompt = "a"\ntemperature = 0', "temperature"),
    ],
)
def test_a_bad_task_file_is_explained(tmp_path, text, said):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(ScorerError, match=said):
        load_task(str(tmp_path / "t.toml"))


@given(st.text("`\na", max_size=30))
def test_no_text_can_close_its_fence(text):
    fence, rest = fenced(text).split("\n", 1)
    assert rest == f"{text}\n{fence}" and fence not in text and len(fence) >= 3


@given(st.integers(0, 300), st.integers(16, 40), st.integers(0, 8))
def test_windows_hold_every_short_stretch_whole(length, chars, overlap):
    starts = window_starts(length, Window("text", chars, overlap, "a"))
    spans = [(start, min(start + chars, length)) for start in starts]
    assert all(0 <= start <= end <= min(start + chars, length) for start, end in spans)
    for first in range(length + 1):
        assert any(start <= first and min(first + overlap, length) <= end for start, end in spans)
