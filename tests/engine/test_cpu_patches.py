"""Faults in how vLLM calls its CPU kernels."""

import pytest
import torch

pytestmark = pytest.mark.sweep


@pytest.fixture
def prefill(monkeypatch):
    """The call that vLLM's gated delta layer makes for a prefill of `tokens`. Only a processor
    with AVX512-BF16 runs the real kernel, so a stand-in makes its check of the strides."""
    from vllm import _custom_ops
    from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention

    def kernel(x, *_, **__):
        if x.stride(-2) != 1 or x.stride(-1) != x.size(-2):
            raise RuntimeError("causal_conv1d_fwd_cpu: expect x to be transposed")
        return x

    def call(tokens):
        projected = torch.randn(tokens, 24)
        x = projected[:, :16].contiguous().T  # The layer's share of a wider projection.
        unused = "weight bias conv_states query_start_loc cache_indices has_initial_state".split()
        given = gdn_attention._causal_conv1d_fwd_cpu(
            x=x, silu_activation=True, is_weight_packed=True, **dict.fromkeys(unused)
        )
        assert torch.equal(given, x)

    monkeypatch.setattr(_custom_ops, "causal_conv1d_fwd_cpu", kernel)
    return call


def test_one_token_reaches_the_kernel_with_the_strides_it_demands(prefill):
    from scorer.engine.vllm.worker.patches.cpu import fix_one_token_convolution

    with pytest.raises(RuntimeError, match="transposed"):
        prefill(1)
    fix_one_token_convolution()
    for tokens in (1, 2, 7):
        prefill(tokens)


def test_a_hybrid_model_survives_a_prompt_of_one_token(hybrid):
    assert hybrid.score(prompt="The", candidates=["end"])["usage"]["prompt_tokens"] == 1
    reply = hybrid.post("/v1/completions", prompt="The", max_tokens=2, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 3


def test_queries_split_by_head_are_rotated_like_flat_ones(monkeypatch):
    from vllm import _custom_ops

    from scorer.engine.vllm.worker.patches.cpu import fix_rotation_by_head

    torch.manual_seed(0)
    given, angles = torch.randn(2, 5, 128), torch.randn(9, 32)

    def rotated(*shape):
        query, key = (each.clone().view(5, *shape) for each in given)
        _custom_ops.rotary_embedding(torch.arange(5), query, key, 32, angles, True)
        return torch.cat((query, key)).flatten()

    monkeypatch.setattr(_custom_ops, "rotary_embedding", _custom_ops.rotary_embedding)
    expected = rotated(128)
    assert not torch.equal(rotated(4, 32), expected)
    fix_rotation_by_head()
    assert torch.equal(rotated(4, 32), expected)
