"""What the service and the worker exchange."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray


class Span(Struct, array_like=True):
    """Consecutive rows of a pass that belong to one query, and what they attend to.

    Every row sees the store slots in `prefix`, whose positions count from 0. `local` holds the
    slots of a depth-first stretch of the tree. Entry `j` of it is at `positions[j]`, and is seen by
    the entries from `j` up to, but not including, `ends[j]`: itself and its descendants. The
    entries in `own` are this span's rows, and the others were computed before.
    """

    prefix: bytes  # int32, so that a long one is only ever copied.
    local: list[int]
    positions: list[int]
    ends: list[int]
    own: list[int]

    @property
    def prefix_slots(self) -> NDArray[np.int32]:
        return np.frombuffer(self.prefix, np.int32)

    @property
    def row_slots(self) -> list[int]:
        return [self.local[entry] for entry in self.own]


class Lineage(Struct, array_like=True):
    """What a recurrent layer runs over: the pass's rows in order, with replayed lines among them.

    Each of these entries continues an earlier one, its parent. A parent of -1 is outside the pass:
    the stored state named in `resumes`, or else the start of the text.
    """

    parents: list[int] = []
    starts: list[int] = []  # The first entry of each span.
    replays: dict[int, int] = {}  # entry -> the journal line that holds its inputs
    resumes: dict[int, int] = {}  # entry -> state
    saves: dict[int, int] = {}  # state -> the entry after which to store it, when the pass ends
    records: dict[int, int] = {}  # journal line -> the entry to store there, when the pass ends


class RowRead(Struct, array_like=True):
    row: int
    ids: list[int]
    top_k: int


class RowStateRequest(Struct, array_like=True):
    layer: int
    start: int
    stop: int
    weights: int | None  # An index into the pass's `weights`.
    summed: bool


class ImageRows(Struct, array_like=True):
    serial: int
    start: int
    stop: int
    before: int  # The image's embeddings that come before these rows.


class RowAxes(Struct, array_like=True):
    """Rotary positions that differ from the mask's, for the rows from `start` on."""

    start: int
    axes: list[list[int]]


class Pass(Struct, array_like=True):
    tokens: list[int] = []
    positions: list[int] = []
    spans: list[Span] = []
    reads: list[RowRead] = []
    state_requests: list[RowStateRequest] = []
    weights: list[bytes] = []
    depth: int | None = None  # The layers to run; None for all.
    lineage: Lineage | None = None  # For a model with recurrent layers.
    images: list[ImageRows] = []
    axes: list[RowAxes] = []

    @property
    def is_plain_text(self) -> bool:
        return not (self.images or self.axes)


class RowResult(Struct, array_like=True):
    logprobs: list[float]
    best: tuple[int, float]
    top: list[tuple[int, float]]


class PassResult(Struct, array_like=True):
    reads: list[RowResult]
    hidden_states: list[bytes] = []  # float32


class Stores(Struct, frozen=True):
    """How much the worker's stores hold, or what one of each thing costs in bytes."""

    slots: int  # Tokens' keys and values.
    states: int = 0  # States of all the recurrent layers.
    lines: int = 0  # Tokens' inputs to all the recurrent layers: the journal.


MASK_CHECK_CONVOLUTION = (
    4  # The width of the convolution in a pass that only reports what rows see.
)
KERNELS, GRAPHS = "all kernels", "CUDA graphs"


class Opening(Struct, frozen=True):
    """What the service asks of the worker, before any pass."""

    slots: int  # Or as many as there is memory for.
    pass_tokens: int
    reserved_bytes: int = 0  # What must stay free on a GPU.
    tuned: bool = True  # Whether a GPU may use kernels and graphs.


class Opened(Struct):
    """The worker's report that it can run passes."""

    stores: Stores
    kinds: dict[str, int]  # How many layers of each kind, in words.
    windows: list[int | None]  # Each distinct attention window; None is full attention.
    layers: int  # Those whose hidden states can be read; 0 if they were not found.
    kernels: list[str] = []  # The GPU kernels in use, and CUDA graphs if they are.
    rejected: dict[str, str] = {}  # Those that failed their check, each with the reason.
