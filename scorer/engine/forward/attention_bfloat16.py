"""vLLM's own kernel for a span's attention, on a processor that has bfloat16 instructions.

It is three times as fast as torch's there, and reads the prefix from the store without a copy.
"""

from typing import Any

import numpy as np
import torch

from scorer.engine.tree.messages import Span

_HEAD_SIZE_STEP = 32


def has_kernel(device: Any, dtype: Any) -> bool:
    return (
        (torch.device(device).type, dtype) == ("cpu", torch.bfloat16)
        and torch.cpu._is_avx512_bf16_supported()
        and hasattr(torch.ops._C, "extend_attention_cpu")
    )


class KernelSpan:
    """For a span whose `local` entries are all its own rows, with no window to mind."""

    def __init__(self, span: Span, hidden: Any) -> None:
        """`hidden` is [rows, rows]: true where a row must not see another. None means causal."""
        self._own = torch.tensor(span.local)
        self._mask = None if hidden is None else ~hidden.flatten()
        slots, zero = (
            torch.tensor(np.append(span.prefix_slots, span.local))[None],
            torch.tensor([0]),
        )
        lengths = torch.tensor([slots.numel()]), torch.tensor([len(span.local)])
        self._one_request = slots, zero, *lengths, zero, len(span.local)

    @staticmethod
    def takes(query: Any, store: Any) -> bool:
        size = query.shape[-1]
        return bool(size % _HEAD_SIZE_STEP == 0 and store.shape[-1] == 2 * size)

    def __call__(self, query: Any, store: Any, scale: float) -> Any:
        output = query.new_empty(query.shape)
        torch.ops._C.extend_attention_cpu.default(
            query,
            *store.index_select(0, self._own).chunk(2, dim=-1),
            output,
            *store.chunk(2, dim=-1),
            *self._one_request,
            sm_scale=scale,
            logit_cap=0.0,
            is_cross_attn=False,
            sliding_window_size=-1,
            encoder_lens=None,
            sinks=None,
            tree_mask=self._mask,
        )
        return output
