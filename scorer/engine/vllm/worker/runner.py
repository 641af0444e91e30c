"""Runs a pass on vLLM's loaded model, inside its worker process."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
import torch
from vllm.forward_context import set_forward_context

from scorer.engine.tree.budget import share_out
from scorer.engine.tree.messages import Opened, Pass, PassResult, Stores
from scorer.engine.vllm.worker.attention import SpanAttention
from scorer.engine.vllm.worker.head import Head
from scorer.engine.vllm.worker.hidden_states import decoder_layers, run_tapped
from scorer.engine.vllm.worker.kernels import quicker_forwards
from scorer.engine.vllm.worker.layers import NoMetadata, stand_ins
from scorer.engine.vllm.worker.llama_layer import LlamaLayer
from scorer.engine.vllm.worker.recurrent_store import RecurrentPlan
from scorer.engine.vllm.worker.standing_in import StandIn, standing_in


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
        self._llama_layers = {
            depth: LlamaLayer(layer)
            for depth, layer in enumerate(self._decoder[:-1])
            if LlamaLayer.fits(layer)
        }
        is_rough = device.type == "cpu" and self._dtype != torch.float32
        self._head = Head(model, self._vocab_size, is_rough)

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
        methods = self._mixing_stand_ins(batch) + self._quicker_stand_ins(batch)
        with torch.inference_mode(), standing_in(methods):
            hidden, taps = run_tapped(partial(self._forward, batch), self._decoder, batch)
            return PassResult(self._head.read(hidden, batch.reads), taps)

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

    def _quicker_stand_ins(self, batch: Pass) -> list[StandIn]:
        forwards = dict(self._quicker)
        tapped = {batch.depth, *(tap.layer for tap in batch.taps)}  # Their parts must be called.
        for depth, layer in self._llama_layers.items():
            if depth not in tapped:
                forwards[self._decoder[depth]] = layer.forward
        last = getattr(self._decoder[-1], "mlp", None) if self._decoder else None
        if last is not None and 0 < len(batch.reads) < len(batch.tokens) and not batch.taps:
            rows = self._tensor([read.row for read in batch.reads])
            forwards[last] = partial(_only_rows, last.forward, rows)
        return [(module, "forward", forward) for module, forward in forwards.items()]

    def _mixing_stand_ins(self, batch: Pass) -> list[StandIn]:
        """For the layers that look at other tokens."""
        methods: list[StandIn] = []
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
        return methods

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

    def _tensor(self, values: list[int]) -> Any:
        return torch.tensor(values, dtype=torch.int64, device=self._device)


def _only_rows(
    forward: Callable[..., Any], rows: Any, hidden: Any, *more: Any, **named: Any
) -> Any:
    """The last layer's MLP, whose other rows nobody reads."""
    is_plain = not more and not named and hidden.ndim == 2
    if is_plain and torch.is_tensor(part := forward(hidden[rows])):
        return part.new_zeros(len(hidden), part.shape[1]).index_copy_(0, rows, part)
    return forward(hidden, *more, **named)
