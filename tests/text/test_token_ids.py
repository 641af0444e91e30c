"""Token ids are those that `tokenizers` gives for the checkpoint's tokenizer.json."""

import json
import math
import shutil

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

from scorer.text.checkpoint import load_tokenizer
from scorer.text.tokenizer import Tokenizer
from tests.support import tiny_models
from tests.support.reference import FileTokenizer, naive_join
from tests.support.scripted_vllm import ScriptedVllm
from tests.support.server import GPT2, SMOL, ForkedServer
from tests.support.upstreams import scorer_on

GRANITE = "ibm-granite/granite-4.0-350m"
PIECES = st.one_of(
    st.text("0123456789", min_size=1, max_size=8),
    st.text(" \n\t\r\u00a0\u3000", min_size=1, max_size=5),
    st.sampled_from(
        "Sum step I'LL it's . : - ) $ ½ ٣٤ ४२ Größe Привет 東京 한국어 مرحبا नमस्ते 🦉".split()
    ),
)
texts = st.lists(PIECES, min_size=1, max_size=12).map("".join)
endings = st.lists(PIECES, min_size=1, max_size=2).map("".join)


def check_every_route(server, model):
    expected = FileTokenizer(model)

    @settings(max_examples=60)
    @given(text=texts, ending=endings)
    def check(text, ending):
        text = f"See it{text}"
        assert server.post("/tokenize", prompt=text)["tokens"] == expected.encode(text)
        reply = server.score(prompt=text, candidates=[ending], separator="")
        context, (tokens,) = naive_join(expected, text, [ending])
        assert reply["usage"]["prompt_tokens"] == len(context)
        assert [token["id"] for token in reply["candidates"][0]["tokens"]] == tokens
        if expected.chat_template:
            messages = [{"role": "user", "content": text}]
            chat = expected.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True
            )
            assert server.post("/tokenize", messages=messages)["tokens"] == expected.encode(chat)

    check()


@pytest.mark.sweep
@pytest.mark.parametrize("model", [SMOL, GRANITE, GPT2])
def test_the_loader(model):
    tokenizer, expected = Tokenizer(load_tokenizer(model)), FileTokenizer(model)
    assert (tokenizer.bos_id, tokenizer.eos_id) == (expected.bos_token_id, expected.eos_token_id)

    @given(texts)
    def check(text):
        assert tokenizer.encode(text) == expected.encode(text)

    check()


def test_a_checkpoint_without_the_file_still_loads(tmp_path):
    for name in ("config.json", "vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(GPT2, name), tmp_path)
    text = "Paid:  42 euros"
    assert Tokenizer(load_tokenizer(str(tmp_path))).encode(text) == FileTokenizer(GPT2).encode(text)


def test_a_token_that_only_the_configuration_adds_is_kept(tmp_path):
    shutil.copy(hf_hub_download(GPT2, "tokenizer.json"), tmp_path)
    config = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|done|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(load_tokenizer(str(tmp_path)))
    assert tokenizer.encode(tokenizer.activate("<|done|>")) == [tokenizer.eos_id] == [50257]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["tree", "gpt2"])
def test_the_built_in_engine(engines, name):
    check_every_route(engines(name), engines(name).model)


@pytest.mark.sweep
def test_the_built_in_engine_with_granites_tokenizer(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = tiny_models.tiny_config(load_tokenizer(GRANITE), LlamaConfig, tie_word_embeddings=True)
    LlamaForCausalLM(config).save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(hf_hub_download(GRANITE, name), tmp_path)
    with ForkedServer(tmp_path, "--kv-cache-memory-bytes=200000000") as server:
        check_every_route(server, GRANITE)


@pytest.mark.sweep
@pytest.mark.parametrize("model", [SMOL, GRANITE, GPT2])
def test_an_upstream_that_splits_text_as_transformers_does(model):
    from transformers import AutoTokenizer

    with ScriptedVllm() as upstream:
        upstream.tokenizer = AutoTokenizer.from_pretrained(model).backend_tokenizer
        upstream.card["root"] = model
        with scorer_on(upstream.url) as server:
            check_every_route(server, model)
            server.post("/v1/completions", prompt=(text := "Sum:\n\n1234  5"), logprobs=1)
        sent = [body["prompt"] for _, body, _ in upstream.seen if body.get("max_tokens") == 16]
        assert sent == [FileTokenizer(model).encode(text)]


@pytest.mark.parametrize(
    ("prompt", "right", "wrong"),
    [
        ("Packing list:\n\n1. Passport\n\n2. Charger\n\n", "3", "4"),
        ("Follow these steps to plant a tree:\n\n", "1.", "2."),
    ],
)
def test_a_numbered_list_goes_on(smol, reference, prompt, right, wrong):
    reply = smol.score(prompt=prompt, candidates=[right, wrong], separator="")
    reference.check(reply, prompt, [right, wrong])
    assert math.exp(reply["candidates"][0]["logprob"]) > 0.5
    completed = smol.post("/v1/completions", prompt=prompt, max_tokens=1, temperature=0)
    assert completed["choices"][0]["text"] == right[0]
