"""A request over a limit is refused before the model works, and one under it is served."""

import dataclasses
import re
from pathlib import Path

import pytest

from scorer.chat.cost import USUAL_REPLY_TOKENS
from scorer.predict.library import MAX_TASK_PARTS
from scorer.server.body import MAX_GZIP_MEMBERS
from scorer.server.head import MAX_PIPELINED
from scorer.settings import Settings
from scorer.tasks.candidates import MAX_CELL_MARKS
from scorer.text.template import MAX_MARKS
from scorer.text.token_windows import MOST_CHARS_A_TOKEN
from tests.support import heavy
from tests.support.heavy import BATCH, CHAT, COMPLETIONS, HI, SCORE, prose
from tests.support.scripted import FITTED_GUARD, scripted
from tests.support.texts import intent_labels, words
from tests.support.waiting import abandoned, eventually

TWO = {"candidates": ["a", "b"]}


@pytest.fixture(scope="module")
def service():
    with scripted(task=(FITTED_GUARD,)) as service:
        yield service


def test_a_costly_request_is_refused_before_any_work(service):
    before = service.engine.tokens
    for name, (path, content, said, headers) in heavy.refused().items():
        response = service.http.post(path, content=content, headers=headers)
        assert response.status_code == 400, name
        assert said in response.json()["error"]["message"], name
        assert service.engine.tokens == before, name


def test_an_echo_is_whole_in_every_choice(service):
    prompts = [words(3000, 1).replace(" yellow", ""), "Grüße, 世界"]
    for given in (prompts, [service.post("/tokenize", prompt=p)["tokens"] for p in prompts]):
        reply = service.post(COMPLETIONS, prompt=given, n=128, echo=True, max_tokens=0)
        assert [c["text"] for c in reply["choices"]] == [p for p in prompts for _ in range(128)]


def test_a_long_text_is_tokenised_and_spelled_as_a_whole(service):
    text = prose(40_000)
    reply = service.post("/tokenize", prompt=text, return_token_strs=True)
    assert reply["tokens"] == service.engine.tokenizer.encode(text)
    assert "".join(reply["token_strs"]) == text
    assert service.post("/detokenize", tokens=reply["tokens"])["prompt"] == text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (BATCH, {"items": [{"prompt": words(300, 0)}] * 1024, "candidates": intent_labels(120)}),
        (BATCH, {"items": [{}] * 1024, "prompt": prose(6000), **TWO}),
        ("/v1/guard", {"text": prose(1_000_000)}),
        (CHAT, {"messages": HI, "n": 128, "logprobs": True, "top_logprobs": 5}),
        (COMPLETIONS, {"prompt": [[7] * 8000] * 64, "echo": True, "logprobs": 1, "max_tokens": 1}),
    ],
    ids=["intents", "few-shot", "book", "no cap", "lm-evaluation-harness"],
)
def test_the_defaults_admit_what_users_bring(path, body):
    with scripted(task=(FITTED_GUARD,)) as service, abandoned(service, path, body):
        service.engine.release.set()
        eventually(lambda: service.engine.salts)  # Only an admitted request reaches the engine.


def test_one_item_that_is_too_long_fails_alone(service):
    items = [{"prompt": prose(300_000)}, {"prompt": "Ice is"}, {"task": "absent"}, 7]
    long, good, *bad = service.post(BATCH, items=items, **TWO)["data"]
    assert long["error"]["code"] == "context_length_exceeded" and good["choice"] == "a"
    assert [item["error"]["code"] for item in bad] == ["task_not_found", "invalid_value"]


def test_work_that_was_underestimated_still_stops_at_the_limit():
    """Under a kilobyte, a text is not sampled, and these digits are a token each."""
    with scripted(max_request_tokens=500) as service:
        error = service.refusal(BATCH, items=[{"prompt": "1" * 300}] * 3, **TWO)
        assert error["code"] == "too_many_tokens" and service.engine.tokens <= 500


def test_a_reply_that_was_underestimated_is_not_sent():
    with scripted(max_reply_bytes=2000) as service:
        error = service.refusal(prompt="a", candidates={"x" * 1000: "b"})
        assert error["code"] == "reply_too_large"


def test_a_prompt_that_is_encoded_again_for_each_candidate_counts_each_time():
    with scripted(max_expanded_chars=20_000) as service:
        candidates = [f" {n}" for n in range(500)]
        error = service.refusal(prompt=" " * 3000, separator="", candidates=candidates)
        assert error["code"] == "too_much_text"


def test_a_tasks_model_must_be_the_one_served():
    with scripted(strict_model=True) as service:
        task = {"prompt": "Ice is", "model": "another/model", **TWO}
        assert service.refusal(SCORE, 404, task=task)["code"] == "model_not_found"
        assert service.score(task=task | {"model": service.engine.info.name})["choice"] == "a"


def test_the_docs_state_every_limit_as_it_is():
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    section = page.partition("\n## Limits\n")[2].partition("\n## ")[0]
    stated = dict(re.findall(r"^\| `--([a-z-]+)` \| ([^|]+) \|", section, re.M))
    limits = {
        field.name.replace("_", "-"): field.default
        for field in dataclasses.fields(Settings)
        if re.fullmatch(r"max_\w+|(upload|request)_timeout", field.name)
    }
    assert set(stated) == set(limits)
    for flag, default in limits.items():
        if default is not None:
            number, unit = re.match(r"([\d,]+) ?([KM]iB)?", stated[flag]).groups()
            scale = {None: 1, "KiB": 2**10, "MiB": 2**20}[unit]
            assert int(number.replace(",", "")) * scale == default, flag
    for fixed in (
        f"{MAX_TASK_PARTS:,} strings and braces",
        f"{MAX_MARKS:,} characters that open",
        f"{MAX_CELL_MARKS:,} commas",
        f"{MAX_PIPELINED} requests",
        f"{MAX_GZIP_MEMBERS:,} members",
        f"{MOST_CHARS_A_TOKEN} characters for each",
        f"at most {USUAL_REPLY_TOKENS:,} tokens",
    ):
        assert fixed in " ".join(section.split())
