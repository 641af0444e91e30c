"""A long span's attention by oneDNN's products, in float32 on AMD's processors with AVX-512.

torch's own kernel multiplies by MKL, and there takes about 1.6 times as long.
"""

from typing import Any

import torch

from scorer.engine.tree.messages import Span

_FEWEST_ROWS, _FEWEST_SCORES = 128, 200_000  # With fewer, the calls cost more than they save.
_MOST_ROWS = 192
_SCORES_AT_ONCE = 2**21  # For each query head.


def suits_onednn(span: Span, device: Any, dtype: Any) -> bool:
    rows, keys = len(span.own), len(span.prefix_slots) + len(span.local)
    is_long = rows >= _FEWEST_ROWS and rows * keys >= _FEWEST_SCORES
    if not is_long or (torch.device(device).type, dtype) != ("cpu", torch.float32):
        return False
    processor = torch.cpu.get_capabilities()
    return bool(processor.get("avx512_f")) and "AMD" in processor["cpu_name"]


class OnednnSpan:
    """For a span with no window to mind."""

    def __init__(self, span: Span, slots: Any, hidden: Any) -> None:
        """`hidden` is [rows, local entries]: true where a row must not see one."""
        self._slots, self._prefix = slots, len(span.prefix_slots)
        mask = torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        step = min(_MOST_ROWS, max(_SCORES_AT_ONCE // len(slots), 1))
        blocks = (slice(start, start + step) for start in range(0, len(span.own), step))
        # No row sees an entry after its own.
        self._blocks = [(rows, mask[rows, None, : span.own[rows][-1] + 1]) for rows in blocks]

    @staticmethod
    def takes(query: Any, store: Any) -> bool:
        return True

    def __call__(self, query: Any, store: Any, scale: float) -> Any:
        scaled = (query * scale).unflatten(1, (store.shape[1], -1))
        outputs = []
        for head in range(store.shape[1]):
            stored = store[:, head].index_select(0, self._slots)
            key, value = (each.contiguous() for each in stored.tensor_split([query.shape[2]], 1))
            parts = []
            for rows, mask in self._blocks:
                seen = self._prefix + mask.shape[2]
                scores = _linear(scaled[rows, head].contiguous(), key[:seen])
                scores[..., self._prefix :] += mask
                parts.append(_linear(scores.softmax(-1), value[:seen].T))
            outputs.append(torch.cat(parts))
        return torch.cat(outputs, dim=1)


def _linear(rows: Any, weight: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, None, "none", [], "")
