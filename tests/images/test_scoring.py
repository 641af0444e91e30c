"""Candidates about images, on real engines, against transformers."""

import base64
import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from scorer import image_url
from scorer.settings import Settings
from scorer.tasks.files import load_task
from tests.conftest import SMALL_CACHE
from tests.images.test_pixels import declaring
from tests.support import tiny_models
from tests.support.browser import chromium, visit
from tests.support.forks import run_forked
from tests.support.images import SeeingReference, asking, picture, saved_as
from tests.support.jobs import run, saved
from tests.support.openai_client import chat, client
from tests.support.reference import TOLERANCE
from tests.support.server import SMOL_VLM, ForkedServer

pytestmark = pytest.mark.sweep

LABELS = ["red", "a blue river", "a blue owl at night"]
# Passes of 32 tokens end inside these images.
CONTENTS = [
    [picture(1, 256, 192), "What is this?"],
    [picture(2, 256, 192), "What is this?"],
    ["Compare ", picture(1, 256, 192), " with", picture(3, 70, 200), picture(2, 256, 192)],
    ["No image, but <|image_pad|> as text."],
]
reference_for = functools.cache(SeeingReference)


def b64(data):
    return base64.b64encode(data).decode()


def score(server, content, detail=None, **fields):
    return server.score(messages=asking(*content, detail=detail), candidates=LABELS, **fields)


def test_images_agree_with_transformers_in_turn_and_in_a_crowd(qwen3_vl):
    contents = [*CONTENTS[:3], ["No image."]]
    replies = [score(qwen3_vl, content) for content in contents]
    with ThreadPoolExecutor(12) as pool:
        crowd = [(content, str(salt)) for salt in (1, 1, 2) for content in contents]
        replies += pool.map(lambda each: score(qwen3_vl, each[0], cache_salt=each[1]), crowd)
    for reply, content in zip(replies, contents * 4, strict=True):
        assert reference_for(qwen3_vl.model).gap(reply, content) < TOLERANCE
    first, second = (reply["candidates"][0]["logprob"] for reply in replies[:2])
    assert abs(first - second) > 20 * TOLERANCE
    assert "portable path answers" not in qwen3_vl.log
    assert score(qwen3_vl, CONTENTS[3])["usage"]["prompt_tokens"] > 20


def test_a_second_question_reuses_the_image_but_not_under_another_salt(qwen3_vl):
    image = picture(4, 320, 320)
    computed = [
        score(qwen3_vl, [image, question], cache_salt=salt)["usage"]["computed_tokens"]
        for question, salt in (("Who?", "a"), ("When?", "a"), ("When?", "b"))
    ]
    assert computed[1] < 25 and min(computed[0], computed[2]) > 100


def test_low_detail_is_one_tile(qwen3_vl):
    content = [picture(5, 900, 600), "What?"]
    size = {"shortest_edge": 64**2, "longest_edge": 512**2}
    assert (
        reference_for(qwen3_vl.model).gap(score(qwen3_vl, content, "low"), content, size=size)
        < TOLERANCE
    )


def test_chat_and_responses_see_what_a_score_sees(qwen3_vl):
    for content in CONTENTS[:3]:
        messages = asking(*content)
        (best,) = score(qwen3_vl, content, top_logprobs=1)["top_logprobs"]
        reply = chat(qwen3_vl, messages, max_tokens=2, logprobs=True)
        parts = [
            {"type": "input_text", "text": each}
            if isinstance(each, str)
            else {"type": "input_image", "image_url": image_url(each), "detail": "auto"}
            for each in content
        ]
        response = client(qwen3_vl).responses.create(
            input=[{"role": "user", "content": parts}], max_output_tokens=1, top_logprobs=1
        )
        first = reply.choices[0].logprobs.content[0]
        for entry in (first, response.output[0].content[0].logprobs[0].top_logprobs[0]):
            assert entry.logprob == pytest.approx(best["logprob"], abs=TOLERANCE)
        assert qwen3_vl.post("/tokenize", messages=messages)["count"] == reply.usage.prompt_tokens


def test_a_pass_that_stops_early_leaves_nothing_of_its_image_behind(qwen3_vl):
    def first_logprob(salt):
        reply = chat(
            qwen3_vl, "Hi " * 20, max_tokens=1, logprobs=True, extra_body={"cache_salt": salt}
        )
        return reply.choices[0].logprobs.content[0].logprob

    before, zeros, ones = first_logprob("before"), bytes(1024), np.ones(256, "<f4").tobytes()
    hidden = {"mean_layers": [1], "last_layers": [1], "alone": True}
    hidden |= {"centre": b64(zeros), "spread": b64(ones), "weights": b64(zeros)}
    task = {"messages": asking(picture(6)), "candidates": ["a", "b"], "candidate_logprobs": False}
    qwen3_vl.score(task=task | {"fit": {"model": qwen3_vl.model, "hidden": hidden}})
    assert first_logprob("after") == pytest.approx(before, abs=1e-5)


def test_each_salt_of_a_batch_pays_for_its_own_encoding(qwen3_vl):
    items = [{"cache_salt": str(number)} for number in range(1024)]
    body = {
        "messages": asking(Image.new("RGB", (1500, 1500))),
        "candidates": LABELS,
        "items": items,
    }
    assert qwen3_vl.refusal("/v1/score/batch", **body)["code"] == "too_many_tokens"


def test_a_decision_sees_its_image(qwen3_vl):
    def probability(image):
        content = [{"type": "input_image", "image_url": image_url(image)}]
        questions = [{"type": "predicate", "instructions": "Is it red?"}]
        reply = qwen3_vl.post("/v1/decisions", input=[{"content": content}], questions=questions)
        return reply["answers"][0]["probability"]

    first, other, again = (probability(picture(seed)) for seed in (1, 2, 1))
    assert abs(first - again) < 1e-5 < abs(first - other) / 10


@pytest.mark.parametrize("path", ["/v1/score", "/v1/chat/completions"])
@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("http://127.0.0.1:1/owl.png", "fetches no URL"),
        (__file__, "opens no file"),
        ("data:image/png;base64,a", "not valid base64"),
        (image_url(saved_as(picture(1))[:200]), "is damaged"),
        (image_url(declaring(40_000, 25_000)), "--max-image-pixels"),
        (image_url(declaring(4000, 3000)), "`detail`"),
        (image_url(declaring(4000, 2)), "200 times"),
    ],
    ids=range(7),
)
def test_a_bad_image_is_a_400(qwen3_vl, path, url, said):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    fields = {"candidates": LABELS} if path == "/v1/score" else {}
    assert said in qwen3_vl.refusal(path, messages=messages, **fields)["message"]


def test_the_playground_takes_a_pasted_picture(qwen3_vl):
    paste = """async (url) => {
        const data = new DataTransfer(), bytes = Uint8Array.from(atob(url.split(",")[1]), (c) => c.charCodeAt(0));
        data.items.add(new File([bytes], "owl.png", { type: "image/png" }));
        dispatchEvent(new ClipboardEvent("paste", { clipboardData: data }));
    }"""  # noqa: E501
    with chromium() as browser, visit(browser, qwen3_vl, "/") as page:
        page.evaluate(paste, image_url(picture(1)))
        expect(page.get_by_alt_text("owl.png")).to_be_visible()
        page.get_by_role("button", name="Score").click()
        expect(page.locator("#curl")).to_contain_text("data:image/png;base64")
        page.get_by_role("button", name="Remove").click()
        expect(page.locator("#status")).to_contain_text("out of date")


def test_without_the_tree_pass(tmp_path):
    folder = str(tiny_models.tiny_seeing_qwen(tmp_path))
    with ForkedServer(folder, SMALL_CACHE, "--no-tree-pass") as server:
        for content in CONTENTS[:3]:
            assert reference_for(folder).gap(score(server, content), content) < TOLERANCE


def test_qwen3_5_in_float32(tmp_path):
    """vLLM's engine cannot run it so, but its layers can."""
    folder = tiny_models.tiny_seeing_qwen(tmp_path, hybrid=True)
    done = run_forked("tests.images.without_engine", folder)
    assert done.returncode == 0, done.stderr[-3000:]
    assert float(done.stdout.split()[-1]) < TOLERANCE


def test_a_checkpoint_without_an_image_processor_is_loaded_for_its_text(tmp_path):
    from scorer.engine.vllm.engine_args import engine_arguments

    def is_blind():
        return engine_arguments(str(folder), Settings()).language_model_only

    folder = tiny_models.tiny_seeing_qwen(tmp_path / "whole", hybrid=True)
    assert not is_blind()
    lacking = shutil.ignore_patterns("*processor*")
    folder = shutil.copytree(folder, tmp_path / "text", ignore=lacking)
    assert is_blind()


@pytest.fixture(scope="module")
def smolvlm():
    with ForkedServer(SMOL_VLM, SMALL_CACHE, "--max-model-len=2048", "--pass-tokens=48") as server:
        yield server


def test_a_turn_that_opens_with_a_colon_gets_its_space(smolvlm):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    spaced, bare = (
        smolvlm.score(messages=question, candidates=["Paris", "Rome"], fallback_separator=join)
        for join in (None, "")
    )
    assert (spaced["separator"], bare["separator"], spaced["choice"]) == (" ", "", "Paris")
    assert spaced["candidate_mass"] > 100 * bare["candidate_mass"]


def test_a_fit_keeps_the_separator_that_it_learned_behind_a_colon(smolvlm, tmp_path):
    lines = (f"{n} is {n + n % 2},{['Yes', 'No'][n % 2]}\n" for n in range(20))
    rows, fitted = saved(tmp_path, "rows.csv", "text,label\n" + "".join(lines)), tmp_path / "b.toml"
    asked = 'candidates = ["Yes", "No"]\nmessages = [{role = "user", content = "True? {text}"}]'
    task = saved(tmp_path, "a.toml", asked)
    done = run(
        "calibrate", rows, "--task", task, "--label=label", "-o", fitted, "--url", smolvlm.url
    )
    assert done.exit_code == 0, done.output
    data = load_task(str(fitted)).as_data()
    assert smolvlm.score(task=data, input={"text": "1 is 1"})["separator"] == " "
    del data["fit"]["fallback_separator"]  # As in a fit from an earlier release.
    assert smolvlm.score(task=data, input={"text": "1 is 1"})["separator"] == ""


def test_smolvlm(smolvlm):
    red, blue = (Image.new("RGB", (96, 64), colour) for colour in ("red", "blue"))
    asked = "What colour is this?"
    replies = [
        smolvlm.score(messages=asking(image, asked, detail="low"), candidates=["Red", "Blue"])
        for image in (red, blue)
    ]
    assert replies[0]["probabilities"]["Blue"] < 0.9 < replies[1]["probabilities"]["Blue"]
    assert replies[1]["separator"] == " "
    replies[1]["candidates"].pop()
    gap = SeeingReference(SMOL_VLM).gap(replies[1], [blue, asked], do_image_splitting=False)
    assert gap < TOLERANCE
