"""Corrections to how vLLM calls two of its CPU kernels."""

from typing import Any

import torch
from vllm import _custom_ops


def fix_one_token_convolution() -> None:
    """With AVX512-BF16, hybrid models use a kernel that demands the strides of a transposed,
    contiguous matrix, or it kills the engine. vLLM relies on `contiguous()`, which leaves a single
    token the stride of a wider tensor."""
    kernel = _custom_ops.causal_conv1d_fwd_cpu

    def convolve(x: Any, *arguments: Any, **options: Any) -> Any:
        if x.shape[-1] == 1:
            x = x.mT.clone(memory_format=torch.contiguous_format).mT
        return kernel(x, *arguments, **options)

    _custom_ops.causal_conv1d_fwd_cpu = convolve


def fix_rotation_by_head() -> None:
    """The kernel takes one row for each token. Given [tokens, heads, size], as LFM2 gives it, it
    rotates the wrong values and says nothing."""
    kernel = _custom_ops.rotary_embedding

    def rotate(positions: Any, query: Any, key: Any, *arguments: Any) -> None:
        if positions.ndim == 1 and query.ndim == 3:  # Views, since it works in place.
            query, key = (
                each if each is None else each.view(len(each), -1) for each in (query, key)
            )
        kernel(positions, query, key, *arguments)

    _custom_ops.rotary_embedding = rotate
