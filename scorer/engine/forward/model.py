"""What the tree pass needs of a loaded model. An adapter describes its own in these terms."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from scorer.engine.forward.layers import Layer
from scorer.engine.tree.messages import Pass

MethodPatch = tuple[object, str, Callable[..., Any]]  # A module, the name of its method, and ours.


@dataclass(frozen=True)
class Mixer:
    """A module that looks at other tokens, and so cannot run its own code on a tree."""

    layer: Layer
    module: Any
    method: str
    replacement: Callable[
        ..., Any
    ]  # Takes a function that runs `layer`, then the method's arguments.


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

    def forward(self, tokens: Any, positions: Any, batch: Pass) -> Any:
        """The final hidden state of each row. Only the images and axes of `batch` count."""

    def logits(self, hidden: Any, rows: Any, ids: Any, most: int) -> Any:
        """Those at `[rows, ids]`, and the `most` largest of each row, are the ones to be read."""

    def fusions(self) -> list[Fusion]:
        """Only called where Triton runs."""

    def cpu_patches(self, read_layers: Collection[int | None]) -> list[MethodPatch]:
        """Quicker forwards for a CPU. Layers in `read_layers` must still call their parts."""


@contextmanager
def patch_methods(methods: list[MethodPatch]) -> Iterator[None]:
    """An instance attribute hides the class's method. vLLM sets some itself, which must return."""
    own_methods = [vars(module).get(name) for module, name, _ in methods]
    for module, name, method in methods:
        vars(module)[name] = method
    try:
        yield
    finally:
        for (module, name, _), own in zip(methods, own_methods, strict=True):
            if own is None:
                del vars(module)[name]
            else:
                vars(module)[name] = own
