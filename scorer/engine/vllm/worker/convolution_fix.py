"""A correction to the convolution of hybrid models, on processors with AVX512-BF16."""

from typing import Any

import torch
from vllm import _custom_ops


def fix_one_token_convolution() -> None:
    """The kernel demands the strides of a transposed, contiguous matrix, or it kills the engine.
    vLLM relies on `contiguous()`, which leaves a single token the stride of a wider tensor."""
    kernel = _custom_ops.causal_conv1d_fwd_cpu

    def convolve(x: Any, *arguments: Any, **options: Any) -> Any:
        if x.shape[-1] == 1:
            x = x.mT.clone(memory_format=torch.contiguous_format).mT
        return kernel(x, *arguments, **options)

    _custom_ops.causal_conv1d_fwd_cpu = convolve
