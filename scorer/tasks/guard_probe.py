"""A task's `[probe]` table: the guard's readouts of hidden states, as plain data."""

import hashlib
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from scorer.api import Source

WEIGHT = np.dtype("<f2")
_Number = Annotated[float, Meta(ge=-1e6, le=1e6)]


class Readout(Struct, forbid_unknown_fields=True):
    """A token's score is `output` · relu(`weights` · its states + `bias`).

    A passage's is the mean over `run` tokens, and its log-odds are (that - `level`) / `scale`.
    In a text of more than `usual_tokens`, the level rises by `drift` times the log of the ratio.
    """

    weights: bytes  # float16 [layers, units, width]
    bias: Annotated[list[_Number], Meta(min_length=1, max_length=256)]
    output: list[_Number]
    run: Annotated[int, Meta(ge=1, le=64)]
    level: _Number
    scale: Annotated[float, Meta(ge=1e-3, le=1e6)]
    usual_tokens: Annotated[int, Meta(ge=1)]
    drift: Annotated[float, Meta(ge=0, le=1e6)]


class ProbeFit(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, dict=True):
    """The text follows `opening`, in which control tokens are live."""

    model: str
    fingerprint: str | None = None  # Of the weights. Without one, the name decides.
    precision: str
    opening: Annotated[str, Meta(min_length=1, max_length=4096)]
    layers: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=8)]
    width: Annotated[int, Meta(ge=1)]
    tool_output: Readout
    user_prompt: Readout

    def __post_init__(self) -> None:
        for readout in (self.tool_output, self.user_prompt):
            units = len(readout.bias)
            size = len(self.layers) * units * self.width * WEIGHT.itemsize
            if len(readout.output) != units or len(readout.weights) != size:
                raise ValueError("A readout's `weights`, `bias` and `output` differ in size")
            if not np.isfinite(np.frombuffer(readout.weights, WEIGHT)).all():
                raise ValueError("A readout's `weights` are not all finite")

    def readout(self, source: Source) -> Readout:
        return self.tool_output if source == "tool_output" else self.user_prompt

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()

    @cached_property
    def layer_maps(self) -> dict[Source, list[bytes]]:
        """Each layer's weights in float32. Made once, so that a batch's items share them."""

        def maps(readout: Readout) -> list[bytes]:
            rows = np.frombuffer(readout.weights, WEIGHT).reshape(len(self.layers), -1)
            return [row.astype(np.float32).tobytes() for row in rows]

        return {"tool_output": maps(self.tool_output), "user_prompt": maps(self.user_prompt)}


class Probe(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Without a `fit`, the task stands for whichever guard the service has."""

    source: Source = "tool_output"
    fit: ProbeFit | None = None
