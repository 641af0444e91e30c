"""Runs a pass on vLLM's loaded model, inside its worker process."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil
import torch
from vllm.forward_context import set_forward_context

from scorer.engine.tree.budget import share_out
from scorer.engine.tree.messages import Opened, Pass, PassResult, RowRead, RowResult, Stores
from scorer.engine.vllm.worker.attention import SpanAttention
from scorer.engine.vllm.worker.hidden_states import decoder_layers, run_tapped
from scorer.engine.vllm.worker.kernels import quicker_forwards
from scorer.engine.vllm.worker.layers import NoMetadata, stand_ins
from scorer.engine.vllm.worker.recurrent_store import RecurrentPlan

_LOGITS_AT_ONCE = 2**24  # Floats: 64 MiB.


class TreeRunner:
    def __init__(
        self, model: Any, config: Any, device: Any, wanted_slots: int, reserved_bytes: int
    ) -> None:
        """On a GPU the stores may take all the free memory but `reserved_bytes`."""
        self._model, self._config, self._device = model, config, device
        self._dtype = config.model_config.dtype
        self._vocab_size = config.model_config.get_vocab_size()
        self.attention, self.recurrent = stand_ins(config)
        self._quicker = quicker_forwards(model, device.type)
        self._decoder = decoder_layers(model, config.model_config.get_total_num_hidden_layers())

        layers: list[Any] = [*self.attention, *self.recurrent]
        each = [layer.costs(self._dtype) for layer in layers]
        costs = Stores(*(sum(getattr(c, name) for c in each) for name in Stores.__struct_fields__))
        if device.type == "cpu":
            budget = psutil.virtual_memory().available // 4
        else:
            torch.accelerator.empty_cache()
            budget = torch.accelerator.get_memory_info(device)[0] - reserved_bytes
        self.stores = share_out(max(budget, 0), costs, wanted_slots)
        # As zeros, so that the memory is really taken now and not in the middle of a request.
        self.like = torch.zeros(0, dtype=self._dtype, device=device)
        for layer in layers:
            layer.allocate(self.stores, self.like)
        self.opened = Opened(
            self.stores,
            dict(Counter(layer.kind for layer in layers)),
            list(dict.fromkeys(layer.window for layer in self.attention)),
            len(self._decoder),
        )

    def run(self, batch: Pass) -> PassResult:
        self._check(batch)
        with torch.inference_mode(), self._standing_in(batch):
            hidden, taps = run_tapped(partial(self._forward, batch), self._decoder, batch)
            step = max(_LOGITS_AT_ONCE // self._vocab_size, 1)
            chunks = (batch.reads[i : i + step] for i in range(0, len(batch.reads), step))
            return PassResult([row for reads in chunks for row in self._read(hidden, reads)], taps)

    def _check(self, batch: Pass) -> None:
        """This call skips vLLM's input checks, and on CUDA an index out of range is fatal."""
        ids = [token for read in batch.reads for token in read.ids]
        slots = [slot for span in batch.spans for slot in span.local]
        for name, values, limit in (
            ("token id", batch.tokens + ids, self._vocab_size),
            ("position", batch.positions, self._config.model_config.max_model_len),
            ("slot", slots, self.stores.slots),
        ):
            if min(values) < 0 or max(values) >= limit:
                raise ValueError(f"A {name} of the pass is outside 0 to {limit - 1}")

    def masks(self, batch: Pass, window: int | None) -> list[SpanAttention]:
        on_cpu = self._device.type == "cpu"
        return [SpanAttention(s, window, self._device, self._dtype, on_cpu) for s in batch.spans]

    def row_slots(self, batch: Pass) -> Any:
        return self._tensor([slot for span in batch.spans for slot in span.row_slots])

    @contextmanager
    def _standing_in(self, batch: Pass) -> Iterator[None]:
        """An instance attribute hides a module's own method for the length of a pass."""
        methods: list[tuple[Any, str, Callable[..., Any]]] = [
            (module, "forward", forward) for module, forward in self._quicker.items()
        ]
        masks = {window: self.masks(batch, window) for window in self.opened.windows}
        slots = self.row_slots(batch)
        for each in self.attention:
            stand_in = partial(each.stand_in, masks[each.window], slots)
            methods.append((each.layer, each.method, stand_in))
        if lineage := batch.lineage:
            widths = {each.width for each in self.recurrent}
            plans = {width: RecurrentPlan(lineage, width, self._device) for width in widths}
            methods += [
                (each.layer, each.method, partial(each.stand_in, plans[each.width]))
                for each in self.recurrent
            ]
        for module, name, method in methods:
            vars(module)[name] = method
        try:
            yield
        finally:
            for module, name, _ in methods:
                del vars(module)[name]

    def _forward(self, batch: Pass) -> Any:
        positions, rows = self._tensor(batch.positions), len(batch.tokens)
        if self._config.model_config.uses_mrope:  # In a text, the three axes agree.
            positions = positions.repeat(3, 1)
        with set_forward_context(NoMetadata(), self._config, num_tokens=rows, skip_compiled=True):
            return self._model(
                input_ids=self._tensor(batch.tokens),
                positions=positions,
                intermediate_tensors=None,
                inputs_embeds=None,
            )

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
