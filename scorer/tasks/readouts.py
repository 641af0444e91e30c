"""The tables of a task that read hidden states, as plain data: `[fit.hidden]` and `[probe]`."""

import hashlib
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from scorer.protocol.api import Source

Float32Array = NDArray[np.float32]
SINGLE = np.dtype("<f4")
_Layers = Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=8)]
WEIGHT = np.dtype("<f2")
_Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
_UNQUANTISED = ("float32", "bfloat16", "float16", "gguf 32-bit", "gguf 16-bit")


class HiddenFit(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, dict=True):
    """An input's states are the mean over its tokens at each of `mean_layers`, and then the
    prompt's last token at each of `last_layers`. They are standardised before any use."""

    alone: bool = False  # The labels' own log probabilities play no part.
    normalized: bool = False  # `weights` take each layer's part over its root mean square.
    mean_layers: _Layers
    last_layers: _Layers
    centre: bytes  # float32 [states]
    spread: bytes  # float32 [states]
    weights: bytes = b""  # float16 [labels, states]
    centroids: bytes = b""  # float16 [labels that had rows, states]

    @property
    def size(self) -> int:
        return len(self.centre) // SINGLE.itemsize

    @property
    def width(self) -> int:
        return self.size // (len(self.mean_layers) + len(self.last_layers))

    @property
    def work(self) -> int:
        """How long `scores` or `distance` takes, as `run_in_thread` counts tokens."""
        return max(len(self.weights), len(self.centroids)) // 512

    def reads_like(self, other: "HiddenFit") -> bool:
        """Whether one reading of an input serves both."""
        mine, its = ((fit.mean_layers, fit.last_layers, fit.size) for fit in (self, other))
        return mine == its

    def problem(self, labels: int) -> str | None:
        layers = len(self.mean_layers) + len(self.last_layers)
        whole = self.width * layers * SINGLE.itemsize
        if not (
            0 < whole == len(self.centre) == len(self.spread)
            and len(self.weights) in (0, labels * self.size * WEIGHT.itemsize)
            and len(self.centroids) % (self.size * WEIGHT.itemsize) == 0
            and (self.weights or not self.alone)
        ):
            return "arrays whose sizes do not suit each other, or the task's labels"
        if not all(np.isfinite(array).all() for array in self._arrays):
            return "a number that is not finite"
        return None if (self._arrays[1] > 0).all() else "a `spread` that is not positive"

    def scores(self, states: Float32Array) -> list[float]:
        """What each label's score gains. Empty without `weights`."""
        standard = self._standard(states)
        if self.normalized:
            standard = by_root_mean_square(standard, self.width)
        # Not a matrix product, whose threads would compete with the model's.
        scores: list[float] = np.einsum("ls,s", self._arrays[2], standard).tolist()
        return scores

    def distance(self, states: Float32Array) -> float:
        return float(distances(self._standard(states)[None], self._arrays[3])[0])

    def _standard(self, states: Float32Array) -> NDArray[np.float64]:
        return np.asarray((states.astype(float) - self._arrays[0]) / self._arrays[1])

    @cached_property
    def _arrays(self) -> list[Float32Array]:
        return [
            np.frombuffer(self.centre, SINGLE),
            np.frombuffer(self.spread, SINGLE),
            np.frombuffer(self.weights, WEIGHT).reshape(-1, self.size).astype(np.float32),
            np.frombuffer(self.centroids, WEIGHT).reshape(-1, self.size).astype(np.float32),
        ]


def by_root_mean_square(states: NDArray[Any], width: int) -> NDArray[Any]:
    """Each layer's part of each row, over its own."""
    parts = states.reshape(-1, width)
    sizes = np.sqrt(np.einsum("pw,pw->p", parts, parts) / width + 1e-6)
    return np.asarray(parts / sizes[:, None]).reshape(states.shape)


def distances(rows: NDArray[np.floating], centroids: NDArray[np.floating]) -> NDArray[np.float64]:
    """From each row to its nearest centroid, as a root mean square."""
    squares = np.einsum("ls,ls->l", centroids, centroids) - 2 * np.einsum(
        "rs,ls->rl", rows, centroids
    )
    nearest = squares.min(axis=1) + np.einsum("rs,rs->r", rows, rows)
    return np.asarray(np.sqrt(np.maximum(nearest, 0) / rows.shape[1]), float)


class Readout(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A token's score is `output` · relu(`weights` · its states + `bias`). With `pool`, each unit
    has a second row of `weights`, for the mean of the states of that many tokens up to this one.

    A passage's is the mean over `run` tokens, or up to four times as many if it takes those to
    cover `run_chars` characters. Its log-odds are (that - `level`) / `scale`.
    In a text of more than `usual_tokens`, the level rises by `drift` times the log of the ratio.
    """

    weights: bytes  # float16 [layers, units (twice, with `pool`), width]
    bias: Annotated[list[_Number], Meta(min_length=1, max_length=256)]
    output: list[_Number]
    run: Annotated[int, Meta(ge=1, le=64)]
    level: _Number
    scale: Annotated[float, Meta(ge=1e-3, le=1e6)]
    usual_tokens: Annotated[int, Meta(ge=1)]
    drift: Annotated[float, Meta(ge=0, le=1e6)]
    pool: Annotated[int, Meta(ge=0, le=64)] = 0
    run_chars: Annotated[int, Meta(ge=0, le=1024)] = 0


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
    # Of the texts that a service fitted it on. Rounding makes replicas' fits differ a little, and
    # a job must take them for one guard.
    corpus: str | None = None

    def __post_init__(self) -> None:
        for readout in (self.tool_output, self.user_prompt):
            units = len(readout.bias)
            rows = len(self.layers) * units * (2 if readout.pool else 1)
            size = rows * self.width * WEIGHT.itemsize
            if len(readout.output) != units or len(readout.weights) != size:
                raise ValueError("A readout's `weights`, `bias` and `output` differ in size")
            if not np.isfinite(np.frombuffer(readout.weights, WEIGHT)).all():
                raise ValueError("A readout's `weights` are not all finite")

    def readout(self, source: Source) -> Readout:
        return self.tool_output if source == "tool_output" else self.user_prompt

    @cached_property
    def digest(self) -> str:
        made_from = (self.corpus, self.fingerprint or self.model, self.precision, self.opening)
        return hashlib.sha256(msgspec.json.encode(made_from if self.corpus else self)).hexdigest()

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


def carries_over(fitted: str | None, served: str | None) -> bool:
    """Whether a fit that was made in one precision holds in another. Quantised weights are other
    weights."""
    if not fitted or not served or fitted == served or "unknown" in (fitted, served):
        return True
    return fitted in _UNQUANTISED and served in _UNQUANTISED


def guard_digest(*parts: object) -> str:
    """What a score names its guard by. Jobs store it."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]
