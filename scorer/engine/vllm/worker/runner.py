"""Runs a pass on vLLM's loaded model, inside its worker process."""

from functools import partial
from typing import Any

import psutil
import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention

from scorer.engine.tree.messages import Pass, RowRead, RowResult
from scorer.engine.vllm.worker.attention import SpanAttention, attend
from scorer.engine.vllm.worker.cpu_kernels import quicker_forwards

_LOGITS_AT_ONCE = 2**24  # Floats: 64 MiB.


class TreeRunner:
    def __init__(self, model: Any, config: Any, device: Any, wanted_slots: int) -> None:
        self._model, self._config, self._device = model, config, device
        self._dtype = config.model_config.dtype
        self._vocab_size = config.model_config.get_vocab_size()
        self._layers = [module for module in model.modules() if isinstance(module, Attention)]
        self._quicker = quicker_forwards(model) if device.type == "cpu" else {}
        first = self._layers[0]
        slot_bytes = (
            len(self._layers) * 2 * first.num_kv_heads * first.head_size * self._dtype.itemsize
        )
        if device.type == "cpu":
            affordable = psutil.virtual_memory().available // 4
        else:
            affordable = torch.accelerator.get_memory_info(device)[0] // 2
        self.capacity: int = min(wanted_slots, affordable // slot_bytes)
        # Zeros, so that the memory is really taken now and not in the middle of a request.
        shape = (len(self._layers), self.capacity, 2, first.num_kv_heads, first.head_size)
        self._stores = torch.zeros(shape, dtype=self._dtype, device=device).unbind()

    def run(self, batch: Pass) -> list[RowResult]:
        self._check(batch)
        with torch.inference_mode():
            hidden = self._forward(batch)
            step = max(_LOGITS_AT_ONCE // self._vocab_size, 1)
            chunks = (batch.reads[i : i + step] for i in range(0, len(batch.reads), step))
            return [result for reads in chunks for result in self._read(hidden, reads)]

    def _check(self, batch: Pass) -> None:
        """This call skips vLLM's input checks, and on CUDA an index out of range is fatal."""
        ids = [token for read in batch.reads for token in read.ids]
        slots = [slot for span in batch.spans for slot in span.local]
        for name, values, limit in (
            ("token id", batch.tokens + ids, self._vocab_size),
            ("position", batch.positions, self._config.model_config.max_model_len),
            ("slot", slots, self.capacity),
        ):
            if min(values) < 0 or max(values) >= limit:
                raise ValueError(f"A {name} of the pass is outside 0 to {limit - 1}")

    def _forward(self, batch: Pass) -> Any:
        spans = [SpanAttention(span, self._device, self._dtype) for span in batch.spans]
        slots = self._tensor([slot for span in batch.spans for slot in span.local[-span.rows :]])
        forwards = dict(self._quicker)
        for layer, store in zip(self._layers, self._stores, strict=True):
            forwards[layer] = partial(attend, spans, slots, store, layer.impl.scale)
        # An instance attribute hides a module's own method for the length of this call.
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        try:
            with set_forward_context(None, self._config, num_tokens=len(slots), skip_compiled=True):
                return self._model(
                    input_ids=self._tensor(batch.tokens), positions=self._tensor(batch.positions)
                )
        finally:
            for module in forwards:
                del vars(module)["forward"]

    def _read(self, hidden: Any, reads: list[RowRead]) -> list[RowResult]:
        logits = self._model.compute_logits(hidden[self._tensor([read.row for read in reads])])
        logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)
        best, best_ids = (column.tolist() for column in logprobs.max(dim=-1))
        rows = self._tensor([row for row, read in enumerate(reads) for _ in read.ids])
        ids = self._tensor([token for read in reads for token in read.ids])
        values = iter(logprobs[rows, ids].tolist())
        results = []
        for row, read in enumerate(reads):
            top = []
            if read.top_k:
                top_values, top_ids = logprobs[row].topk(min(read.top_k, self._vocab_size))
                top = list(zip(top_ids.tolist(), top_values.tolist(), strict=True))
            results.append(
                RowResult([next(values) for _ in read.ids], (best_ids[row], best[row]), top)
            )
        return results

    def _tensor(self, values: list[int]) -> Any:
        return torch.tensor(values, dtype=torch.int64, device=self._device)
