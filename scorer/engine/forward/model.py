"""What the tree pass needs of a loaded model. An adapter describes its own in these terms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from scorer.engine.forward.layers import Layer
from scorer.engine.forward.standing_in import StandIn


@dataclass(frozen=True)
class Mixer:
    """A module that looks at other tokens, and so cannot run its own code on a tree."""

    layer: Layer
    module: Any
    method: str
    stand_in: Callable[..., Any]  # Takes a function that runs `layer`, then the method's arguments.


@dataclass(frozen=True)
class Fusion:
    """A module whose `forward` one kernel can do."""

    kernel: str
    module: Any
    forward: Callable[..., Any]


class Model(Protocol):
    like: Any  # An empty tensor of the model's precision, on its device.
    vocab_size: int
    max_tokens: int
    mixers: list[Mixer]
    decoder: list[Any]  # Its decoder layers, or none if they were not found.

    def forward(self, tokens: Any, positions: Any) -> Any:
        """The final hidden state of each row."""

    def logits(self, hidden: Any, rows: Any, ids: Any, most: int) -> Any:
        """Those at `[rows, ids]`, and the `most` largest of each row, are the ones to be read."""

    def fusions(self) -> list[Fusion]:
        """Only called where Triton runs."""

    def cpu_stand_ins(self, tapped: Collection[int | None]) -> list[StandIn]:
        """Quicker forwards for a CPU. The `tapped` decoder layers must still call their parts."""
