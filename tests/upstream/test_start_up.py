"""Exact or refused."""

import asyncio
import socket

import pytest

from scorer.engine import factory
from scorer.errors import ScorerError
from scorer.settings import Settings
from tests.support.scripted_vllm import logprob
from tests.support.server import GPT2

pytestmark = pytest.mark.sweep


def refusal(url, **settings):
    async def start():
        await (await factory.start_engine(Settings(upstream=url, **settings))).close()

    with pytest.raises(ScorerError) as caught:
        asyncio.run(start())
    return caught.value.message


def only_the_top(body, reply):
    if reply.get("choices"):
        top = {f"token_id:{token}": -1.0 - token for token in range(20)}
        reply["choices"][0]["logprobs"]["top_logprobs"] = [top]


def after_sampling(body, reply):
    for token in body.get("logit_bias", ()):
        reply["choices"][0]["logprobs"]["top_logprobs"][0][f"token_id:{token}"] = 0.0


def speculating(path, body):
    return 400 if "logit_bias" in body else None


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ({"edit": only_the_top}, "only its likeliest"),
        ({"edit": after_sampling}, "raw logprobs"),
        ({"logprob": lambda prompt, token: logprob(prompt, token) + 12}, "raw logprobs"),
        ({"logprob": lambda prompt, token: logprob(prompt, token) - 90}, "raw logprobs"),
        ({"fault": speculating}, "Scripted 400"),
        ({"fault": lambda path, body: 401}, "--upstream-api-key"),
        ({"card": {"id": "gpt", "owned_by": "library"}}, "top 20"),
    ],
)
def test_a_server_that_cannot_be_exact_is_refused(scripted, script, reason):
    vars(scripted).update(script)
    message = refusal(scripted.url)
    assert reason in message and scripted.url in message


def test_another_models_tokenizer_is_refused(scripted):
    assert f"--tokenizer {GPT2} does not agree" in refusal(scripted.url, tokenizer=GPT2)


def test_a_tokenizer_that_spells_ids_differently_is_refused(scripted, monkeypatch):
    reply = scripted.reply
    monkeypatch.setattr(
        scripted,
        "reply",
        lambda path, body: {"prompt": "other"} if path == "/detokenize" else reply(path, body),
    )
    assert "spell the same token ids differently" in refusal(scripted.url)


@pytest.mark.parametrize("root", [r"D:\models\big-Q4_K_M.gguf", "/srv/models/not/here"])
def test_a_model_on_another_machine_asks_for_a_tokenizer(scripted, root):
    scripted.card["root"] = root
    assert "Pass --tokenizer with the Hugging Face name" in refusal(scripted.url)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"dtype": "float32"}, "--dtype has no meaning"),
        ({"vllm_args": ("--tensor-parallel-size=2",)}, "--tensor-parallel-size has no meaning"),
        ({"model": "other"}, "--model is other, but the upstream has"),
        ({"upstream_api_key": "clé"}, "printable ASCII"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(scripted, settings, reason):
    assert reason in refusal(scripted.url, **settings)


@pytest.mark.parametrize("url", ["", "localhost:8080", "ftp://localhost", "http://[::1"])
def test_an_address_that_is_no_url_is_refused(url):
    assert "must be a URL" in refusal(url)


def test_an_absent_server_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = refusal(f"http://me:hunter2@{address}")
    assert address in message and "Start that server" in message and "hunter2" not in message


def test_without_an_upstream_the_tokenizer_flag_still_reaches_vllm(monkeypatch):
    async def launch(settings):
        return settings.vllm_args

    monkeypatch.setattr("scorer.engine.vllm.launch.launch", launch)
    settings = Settings(tokenizer="name", vllm_args=("--seed=1",))
    assert asyncio.run(factory.start_engine(settings)) == ("--tokenizer=name", "--seed=1")


@pytest.mark.parametrize("content", [b"", b"{}", b"GGUF\3\0\0\0" + b"\xff" * 40])
def test_a_file_that_is_no_gguf_is_refused(scripted, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert "cannot be loaded here" in refusal(scripted.url, tokenizer=str(tmp_path / "file"))
