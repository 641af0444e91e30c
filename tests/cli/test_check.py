"""`scorer check` on a real engine, sound and with broken attention."""

import json

import pytest

from tests.support import tiny_models
from tests.support.forks import run_forked

pytestmark = pytest.mark.sweep

# The engine's process is forked from the command's, and so inherits this.
DOUBLED_QUERIES = """
from scorer.engine.forward import layers
attend = layers.attend
layers.attend = lambda spans, query, *rest: attend(spans, 2 * query, *rest)
"""


def check(model, *flags, prelude="pass"):
    arguments = ("check", f"--model={model}", "--kv-cache-memory-bytes=200000000", *flags)
    return run_forked("scorer", *arguments, prelude=prelude)


def test_a_sound_model_passes_at_the_floor(tmp_path):
    done = check(tiny_models.tiny_qwen3(tmp_path), "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["passed"] and found["path"].startswith("the tree pass")
    for trial in found["trials"]:
        assert trial["tree"]["tokens"] == trial["floor"] and trial["largest_gap"] <= 1e-3


def test_paths_that_disagree_fail_it(tmp_path):
    done = check(tiny_models.tiny_qwen3(tmp_path), prelude=DOUBLED_QUERIES)
    assert done.returncode == 1, done.stderr
    assert "its self-test failed" in done.stdout and "FAILED: the paths disagree" in done.stdout


def test_a_model_without_its_tokenizer_is_explained(tmp_path):
    from transformers import LlamaConfig

    LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=1).save_pretrained(tmp_path)
    done = check(tmp_path)
    assert done.returncode == 1
    assert "The tokenizer's files may be missing" in done.stderr
