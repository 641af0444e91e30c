"""Attention over a tree of tokens, in plain torch, on a store of keys and values."""

from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from scorer.engine.tree.messages import Span

# Up to here one masked call is quicker than two calls and a merge.
_SHORT_PREFIX = 256


class SpanAttention:
    """A span's slots and mask, built once and used by every layer."""

    def __init__(self, span: Span, device: Any, dtype: Any) -> None:
        self.rows = span.rows
        self._slots = torch.tensor(span.prefix + span.local, device=device)
        prefix, local = len(span.prefix), len(span.local)
        long_prefix = prefix > _SHORT_PREFIX
        # Only the CPU kernel hands back the log-sum-exp that joins two parts of a softmax.
        self._split = prefix if long_prefix and device.type == "cpu" else 0
        is_chain = min(span.ends) >= local
        self._causal = is_chain and local == span.rows and prefix == self._split
        self._mask = None
        if self._causal:
            return
        if is_chain and long_prefix and not self._split:
            self._mask = causal_lower_right(span.rows, prefix + local)
            return
        column = torch.arange(local, device=device)
        row = column[local - span.rows :, None]
        hidden = (column > row) | (row >= torch.tensor(span.ends, device=device))
        self._mask = torch.zeros(
            span.rows, prefix - self._split + local, device=device, dtype=dtype
        )
        self._mask[:, -local:].masked_fill_(hidden, -torch.inf)

    def __call__(self, query: Any, store: Any, scale: float) -> Any:
        """`query` and the result: [kv heads, query heads each, rows, head size].
        `store`: [slots, 2, kv heads, head size]."""
        stored = store.index_select(0, self._slots).permute(1, 2, 0, 3)[:, :, None]
        key, value = stored.expand(-1, -1, query.shape[1], -1, -1)
        options: dict[str, Any] = {
            "attn_mask": self._mask,
            "is_causal": self._causal,
            "scale": scale,
        }
        if not self._split:
            return scaled_dot_product_attention(query, key, value, **options)
        attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        cut = self._split
        far, far_total = attend(query, key[:, :, :cut], value[:, :, :cut], scale=scale)
        near, near_total = attend(query, key[:, :, cut:], value[:, :, cut:], **options)
        return torch.lerp(far, near, torch.sigmoid(near_total - far_total)[..., None].to(far.dtype))


def attend(
    spans: list[SpanAttention],
    slots: Any,
    store: Any,
    scale: float,
    query: Any,
    key: Any,
    value: Any,
) -> Any:
    """One layer's attention for a whole pass, whose rows are stored at `slots`."""
    rows, (_, _, kv_heads, size) = len(slots), store.shape
    # All rows are stored first: a span may attend to a prefix that another computes in this pass.
    new = torch.cat((key.reshape(rows, -1), value.reshape(rows, -1)), dim=1)
    store.view(len(store), -1).index_copy_(0, slots, new)
    queries = query.reshape(rows, kv_heads, -1, size).permute(1, 2, 0, 3)
    parts = queries.split([span.rows for span in spans], dim=2)
    outputs = [
        span(part, store, scale).permute(2, 0, 1, 3)
        for span, part in zip(spans, parts, strict=True)
    ]
    return torch.cat(outputs).reshape(rows, -1)
