"""Opens the tree pass on a model, and runs its passes."""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
import torch

from scorer.engine.forward.forward import Forward
from scorer.engine.forward.graphs import Graphs, graph_bytes
from scorer.engine.forward.head import head_tables, read_head
from scorer.engine.forward.hidden_states import hidden_state_tables, run_with_hidden_states
from scorer.engine.forward.layers import AttentionLayer
from scorer.engine.forward.mismatch import first_line
from scorer.engine.forward.model import MethodPatch, Model, patch_methods
from scorer.engine.forward.upload import Uploaded, Uploader
from scorer.engine.tree.messages import GRAPHS, KERNELS, Opened, Opening, Pass, PassResult, Stores
from scorer.engine.tree.store import share_out


class TreeRunner:
    def __init__(self, model: Model, opening: Opening) -> None:
        self.model, like = model, model.like
        self.upload, self.forward = Uploader(like.device), Forward(model)
        self._graphs: Graphs | None = None
        layers = [each.layer for each in model.mixers]
        rejected: dict[str, str] = {}
        if opening.tuned and _has_triton(like):
            try:
                from scorer.engine.forward.kernel_check import checked_kernels

                self.forward, rejected = checked_kernels(model, self.upload)
            except Exception as error:
                rejected[KERNELS] = first_line(error)
        # A plain layer's calls depend on the pass's shape, so no graph can hold them.
        wants_graphs = like.is_cuda and len(self.forward.kernels) == len(layers)

        each = [layer.costs(like.dtype) for layer in layers]
        costs = Stores(*(sum(getattr(c, name) for c in each) for name in Stores.__struct_fields__))
        reserved = opening.reserved_bytes + wants_graphs * graph_bytes(opening.pass_tokens)
        for layer in layers:
            vars(layer).pop("store", None)  # The check's.
        self.stores = share_out(_budget(like.device, reserved), costs, opening.slots)
        # As zeros, so that the memory is really taken now and not in the middle of a request.
        for layer in layers:
            layer.allocate(self.stores, like)

        if wants_graphs and self.stores.slots >= 2 * opening.pass_tokens:
            try:
                with torch.inference_mode():
                    self._graphs = Graphs(
                        self.forward, self.upload, self.stores, opening.pass_tokens
                    )
            except Exception as error:
                rejected[GRAPHS] = first_line(error)
        self.opened = Opened(
            self.stores,
            dict(Counter(layer.kind for layer in layers)),
            list(dict.fromkeys(e.window for e in layers if isinstance(e, AttentionLayer))),
            len(model.decoder),
            self.forward.kernel_names + [GRAPHS] * bool(self._graphs),
            rejected,
        )

    @torch.inference_mode()
    def run(self, batch: Pass) -> PassResult:
        self._check(batch)
        reads, graphs = head_tables(batch.reads), None if batch.state_requests else self._graphs
        states: list[bytes] = []
        is_usual = batch.is_plain_text and not batch.depth
        if graphs and is_usual and (replayed := graphs.replay(batch, reads)):
            hidden, tables = replayed
        else:
            tables = self.upload(self.forward.tables(batch) | reads | hidden_state_tables(batch))
            with patch_methods(self._cpu_patches(batch, tables)):
                forward = partial(self.forward, batch, tables)
                hidden, states = run_with_hidden_states(forward, self.model.decoder, batch, tables)
        return PassResult(read_head(self.model, hidden, batch.reads, tables), states)

    def _check(self, batch: Pass) -> None:
        """This call skips vLLM's input checks, and on CUDA an index out of range is fatal."""
        ids = [token for read in batch.reads for token in read.ids]
        slots = [slot for span in batch.spans for slot in span.local]
        for name, values, limit in (
            ("token id", batch.tokens + ids, self.model.vocab_size),
            ("position", batch.positions, self.model.max_tokens),
            ("slot", slots, self.stores.slots),
        ):
            if min(values) < 0 or max(values) >= limit:
                raise ValueError(f"A {name} of the pass is outside 0 to {limit - 1}")

    def _cpu_patches(self, batch: Pass, tables: Uploaded) -> list[MethodPatch]:
        model = self.model
        if not model.like.is_cpu or self.forward.fusions:
            return []
        read_layers = {wanted.layer for wanted in batch.state_requests}
        methods = model.cpu_patches({batch.depth, *read_layers})
        last = getattr(model.decoder[-1], "mlp", None) if model.decoder else None
        if last is not None and 0 < len(batch.reads) < len(batch.tokens) and not read_layers:
            methods.append((last, "forward", partial(_only_rows, last.forward, tables["read"])))
        return methods


def _has_triton(like: Any) -> bool:
    """Its interpreter runs the kernels anywhere, slowly. AMD's cards, which torch also calls CUDA,
    have met none of them."""
    return bool(like.is_cuda and torch.version.cuda) or os.environ.get("TRITON_INTERPRET") == "1"


def _budget(device: Any, reserved_bytes: int) -> int:
    if device.type == "cpu":
        return psutil.virtual_memory().available // 4
    torch.accelerator.empty_cache()
    return max(int(torch.accelerator.get_memory_info(device)[0]) - reserved_bytes, 0)


def _only_rows(
    forward: Callable[..., Any], rows: Any, hidden: Any, *more: Any, **named: Any
) -> Any:
    """The last layer's MLP, whose other rows nobody reads."""
    is_plain = not more and not named and hidden.ndim == 2
    if is_plain and torch.is_tensor(part := forward(hidden[rows])):
        return part.new_zeros(len(hidden), part.shape[1]).index_copy_(0, rows, part)
    return forward(hidden, *more, **named)
