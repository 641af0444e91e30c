"""The start-up self-test catches a broken tree pass, and the portable path then answers."""

import pytest

from tests.engine.drills import run_drill
from tests.support import tiny_models

pytestmark = pytest.mark.sweep

WRONG_MASK = "its self-test failed: in its attention layers"
WRONG_LINEAGE = "its self-test failed: in its recurrent layers"
WRONG_VALUES = "its self-test failed: it differs from vLLM's own result"
EVERYWHERE = {
    "siblings are visible": WRONG_MASK,
    "a stored token is skipped": WRONG_MASK,
    "a layer is not hooked": "ran vLLM's own code",
    "a layer is of an unknown kind": "it has no tree form of",
    "the tree code cannot be imported": "import of scorer.engine.forward.runner",
    "the sampler is not mended": "wrong top logprobs",
    "none": "opened",
}


def check(model, dtype, expected):
    found = run_drill("sabotage", model, dtype, *expected)
    answered, recovered, logged = found.pop("out of memory")
    assert (answered, recovered) == ("portable", "tree") and "out of memory" in logged
    assert not found.pop("reads a faulty cache")  # There, the tree pass was right and stayed on.
    assert {fault: said for fault, said in found.items() if expected[fault] not in said} == {}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_on_windowed_attention(tmp_path, dtype):
    """The window is longer than a pass, so the model itself never crosses it in the self-test."""
    from transformers import Gemma3TextConfig

    tokenizer = tiny_models.thinking_tokenizer()
    shape = {"sliding_window": 1024, "layer_types": ["full_attention", "sliding_attention"]}
    config = tiny_models.tiny_config(tokenizer, Gemma3TextConfig, query_pre_attn_scalar=32, **shape)
    faults = {
        "the window is one too long": WRONG_MASK,
        "the window is ignored": WRONG_MASK,
        "the attention's scale is wrong": WRONG_VALUES,
    }
    check(tiny_models.save(tmp_path, tokenizer, config), dtype, faults | EVERYWHERE)


def test_on_gated_delta_layers(tmp_path):
    faults = {
        "the recurrence runs through siblings": WRONG_LINEAGE,
        "stored states are not resumed": WRONG_LINEAGE,
        "the recurrence gives zeros": WRONG_VALUES,
    }
    check(tiny_models.tiny_hybrid(tmp_path), "bfloat16", faults | EVERYWHERE)
