"""The model's forward pass over a tree: by kernels where it has them, and else in plain torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from scorer.engine.forward.layers import Layer, PlainPlan
from scorer.engine.forward.model import Fusion, MethodPatch, Model, patch_methods
from scorer.engine.forward.upload import Tables, Uploaded
from scorer.engine.tree.messages import Pass


class Kernel(Protocol):
    """Called with a layer, the uploaded tables and the layer's inputs."""

    name: str

    def tables(self, batch: Pass) -> Tables: ...

    def room(self, rows: int) -> dict[str, int]:
        """The lengths that a graph of this many rows pads tables to."""

    def __call__(self, layer: Any, tables: Uploaded, *inputs: Any) -> Any: ...


@dataclass
class Forward:
    model: Model
    kernels: dict[Layer, Kernel] = field(default_factory=dict)
    fusions: list[Fusion] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Attention's tables go last, since they end with the one that has no fixed length.
        self._distinct = sorted(set(self.kernels.values()), key=lambda k: k.name == "attention")

    @property
    def kernel_names(self) -> list[str]:
        return sorted({*(k.name for k in self._distinct), *(f.kernel for f in self.fusions)})

    def tables(self, batch: Pass) -> Tables:
        tables: Tables = {
            "tokens": np.array(batch.tokens, np.int64),
            "positions": np.array(batch.positions, np.int64),
        }
        for kernel in self._distinct:
            tables |= kernel.tables(batch)
        return tables

    def room(self, rows: int) -> dict[str, int]:
        return {name: n for kernel in self._distinct for name, n in kernel.room(rows).items()}

    def _mix(self, layer: Layer, plan: PlainPlan, tables: Uploaded) -> Callable[..., Any]:
        kernel = self.kernels.get(layer)
        return partial(kernel, layer, tables) if kernel else partial(layer.plain, plan)

    def __call__(self, batch: Pass, tables: Uploaded) -> Any:
        plan = PlainPlan(batch, self.model.like)
        methods: list[MethodPatch] = [
            (
                each.module,
                each.method,
                partial(each.replacement, self._mix(each.layer, plan, tables)),
            )
            for each in self.model.mixers
        ]
        # The rotary kernel knows only one axis.
        fusions = () if batch.axes else self.fusions
        methods += [(each.module, "forward", each.forward) for each in fusions]
        with patch_methods(methods):
            return self.model.forward(tables["tokens"], tables["positions"], batch)
