"""Attention over a tree of tokens, in plain torch, on a store of keys and values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from scorer.engine.forward.attention_bfloat16 import KernelSpan, has_kernel
from scorer.engine.forward.attention_onednn import OnednnSpan, suits_onednn
from scorer.engine.tree.messages import Span

# Up to here one masked call is quicker than two calls and a merge.
_SHORT_PREFIX = 256
_SCORES_AT_ONCE = 2**23  # Floats: 32 MiB.


@dataclass(frozen=True)
class Weighting:
    """How a layer turns queries and keys into weights."""

    scale: float
    cap: float | None = None
    slopes: Any = None  # ALiBi's, for each head.
    sinks: Any = None  # For each head, the score of a further key whose value is zero.

    @property
    def is_plain(self) -> bool:
        return not self.cap and self.slopes is None and self.sinks is None


class SpanAttention:
    """A span's slots and mask for one window, built once and used by every such layer.

    `can_merge` says that the kernel hands back the log-sum-exp which joins two parts of a softmax.
    Only the CPU's does.
    """

    def __init__(
        self, span: Span, window: int | None, device: Any, dtype: Any, can_merge: bool
    ) -> None:
        self.rows = len(span.own)
        self._span, self._device = span, device
        self._window = window if window and max(span.positions) >= window else None
        # No row sees the start of the prefix that lies before the window of the earliest.
        self._skipped = max(min(span.positions) + 1 - self._window, 0) if self._window else 0
        self._slots = self._tensor(np.append(span.prefix_slots[self._skipped :], span.local))
        self._split, self._causal, self._mask = 0, False, None
        prefix, local = len(span.prefix_slots), len(span.local)
        self._kernel: KernelSpan | OnednnSpan | None = None
        if not self._window:
            long_prefix, is_chain = prefix > _SHORT_PREFIX, min(span.ends) >= local
            if local == self.rows and has_kernel(device, dtype):
                hidden = None if is_chain else self._hidden(slice(None), prefix)
                self._kernel = KernelSpan(span, hidden)
            elif can_merge and suits_onednn(span, device, dtype):
                self._kernel = OnednnSpan(span, self._slots, self._hidden(slice(None), prefix))
            self._split = prefix if long_prefix and can_merge else 0
            self._causal = is_chain and local == self.rows and prefix == self._split
            if is_chain and long_prefix and not can_merge and span.own[0] == local - self.rows:
                self._mask = causal_lower_right(self.rows, prefix + local)
        if not self._causal and self._mask is None:
            hidden = self._hidden(slice(None), self._split)
            self._mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)

    def _tensor(self, values: Any) -> Any:
        return torch.tensor(values, device=self._device)

    def _hidden(self, rows: slice, first_key: int = 0) -> Any:
        """[rows, keys from `first_key` on]: true where the row must not see the key."""
        local = len(self._span.local)
        column = torch.arange(local, device=self._device)
        row = self._tensor(self._span.own[rows])[:, None]
        hidden = row.new_zeros(len(row), len(self._slots) - first_key, dtype=torch.bool)
        hidden[:, -local:] = (column > row) | (row >= self._tensor(self._span.ends))
        return hidden | (self._distances(rows) >= self._window) if self._window else hidden

    def _distances(self, rows: slice) -> Any:
        """[rows, keys]: how many positions the key lies before the row."""
        far = torch.arange(self._skipped, len(self._span.prefix_slots), device=self._device)
        near = self._tensor(self._span.positions)
        return near[self._span.own[rows], None] - torch.cat((far, near))

    def __call__(self, query: Any, store: Any, weighting: Weighting) -> Any:
        """`query`: [rows, heads, head size]. `store`: [slots, kv heads, a key and then its value].
        The result has the heads side by side in each row."""
        if self._kernel and weighting.is_plain and self._kernel.takes(query, store):
            return self._kernel(query, store, weighting.scale).view(self.rows, -1)
        grouped = query.view(self.rows, store.shape[1], -1, query.shape[2]).permute(1, 2, 0, 3)
        return self._by_group(grouped, store, weighting).permute(2, 0, 1, 3).reshape(self.rows, -1)

    def _by_group(self, query: Any, store: Any, weighting: Weighting) -> Any:
        """`query` and the result: [kv heads, query heads each, rows, head size]."""
        stored = store.index_select(0, self._slots).expand(query.shape[1], -1, -1, -1)
        key, value = stored.permute(2, 0, 1, 3).tensor_split([query.shape[3]], dim=3)
        if not weighting.is_plain:
            step = max(_SCORES_AT_ONCE // key.shape[:3].numel(), 1)
            key, value = key[:, :1].float(), value[:, :1].float()
            blocks = (slice(start, start + step) for start in range(0, self.rows, step))
            parts = [self._weights(query, key, rows, weighting) @ value for rows in blocks]
            return torch.cat(parts, dim=2).to(query.dtype)
        scale = weighting.scale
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

    def _weights(self, query: Any, key: Any, rows: slice, weighting: Weighting) -> Any:
        """Written out, since no fused kernel takes a cap, slopes or sinks."""
        by_head = (*query.shape[:2], 1, 1)
        scores = query[:, :, rows].float() @ key.mT * weighting.scale
        if weighting.cap:
            scores = scores.div_(weighting.cap).tanh_().mul_(weighting.cap)
        if weighting.slopes is not None:
            scores -= weighting.slopes.to(scores).view(by_head) * self._distances(rows)
        total = scores.masked_fill_(self._hidden(rows), -torch.inf).logsumexp(-1, keepdim=True)
        if weighting.sinks is not None:
            total = total.logaddexp(weighting.sinks.to(scores).view(by_head))
        return scores.sub_(total).exp_()


def store_rows(store: Any, slots: Any, key: Any, value: Any) -> None:
    """Comes before any span attends: its prefix may be another span's rows of the same pass."""
    by_head = (slots.shape[0], store.shape[1], -1)
    store.index_copy_(0, slots, torch.cat((key.reshape(by_head), value.reshape(by_head)), dim=2))


def attend(spans: list[SpanAttention], query: Any, store: Any, weighting: Weighting) -> Any:
    """One layer's attention for a whole pass. `query`: [rows, heads, head size]."""
    if len(spans) == 1:
        return spans[0](query, store, weighting)
    parts = zip(spans, query.split([span.rows for span in spans]), strict=True)
    return torch.cat([span(part, store, weighting) for span, part in parts])
