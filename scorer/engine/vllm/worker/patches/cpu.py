"""Corrections to how vLLM calls its CPU kernels."""

from typing import Any

import torch
from vllm import _custom_ops
from vllm.platforms import current_platform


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


def unpack_where_no_kernel() -> None:
    """Without AVX-512, vLLM has no kernel for GPTQ and AWQ weights, so they are unpacked as they
    load. That gives the same numbers, in the memory of 16-bit weights."""
    if not current_platform.is_cpu():
        return
    from vllm.model_executor.kernels.linear.mixed_precision import cpu
    from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm

    if hasattr(torch.ops._C, "cpu_gemm_wna16"):
        return

    def unpack(kernel: Any, layer: Any) -> None:
        packed, scales, zeros = kernel._get_weight_params(layer)
        kind = kernel.config.weight_type
        steps = cpu.unpack_quantized_values_into_int32(packed.data, kind, 0)
        if zeros is not None:
            zeros = cpu.unpack_quantized_values_into_int32(zeros.data, kind, 1)[:, None]
        by_group = steps.unflatten(0, (len(scales), -1)) - (kind.bias if zeros is None else zeros)
        weight = (by_group * scales.data[:, None]).flatten(0, 1).T.contiguous()
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)
        packed.data = packed.data.new_empty(0)
        dispatch_cpu_unquantized_gemm(layer, remove_weight=True)

    def multiply(_: Any, layer: Any, x: Any, bias: Any = None) -> Any:
        return layer.cpu_linear(x, layer.weight, bias)

    cpu.CPUWNA16LinearKernel._process_gptq_weights_w4a16 = unpack
    cpu.CPUWNA16LinearKernel.apply_weights = multiply
