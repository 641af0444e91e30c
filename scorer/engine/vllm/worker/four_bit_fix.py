"""GPTQ and AWQ weights on a processor without AVX-512, for which vLLM has no 4-bit kernel."""

from typing import Any

import torch
from vllm.platforms import current_platform


def unpack_where_no_kernel() -> None:
    """Unpack them as they load. That gives the same numbers, in the memory of 16-bit weights."""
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
