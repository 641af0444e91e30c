"""vLLM's CPU convolution for hybrid models kills the engine unless its input has the right strides.

Only a processor with AVX512-BF16 runs that kernel, so a stand-in makes its check here.
"""

import pytest
import torch


@pytest.fixture
def prefill(monkeypatch):
    """The call that vLLM's gated delta layer makes for a prefill of `tokens`."""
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
    from scorer.engine.vllm.worker.convolution_fix import fix_one_token_convolution

    with pytest.raises(RuntimeError, match="transposed"):
        prefill(1)
    fix_one_token_convolution()
    for tokens in (1, 2, 7):
        prefill(tokens)


def test_a_hybrid_model_survives_a_prompt_of_one_token(hybrid):
    assert hybrid.score(prompt="The", candidates=["end"])["usage"]["prompt_tokens"] == 1
    reply = hybrid.post("/v1/completions", prompt="The", max_tokens=2, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 3
