"""What the service and the worker exchange for one pass."""

from msgspec import Struct


class Span(Struct, array_like=True):
    """Consecutive rows of a pass that belong to one query, and what they attend to.

    Every row sees the store slots in `prefix`. `local` holds the slots of a depth-first stretch
    of the tree, of which the last `rows` are this span's own. Entry `j` of it is seen by the
    entries from `j` up to, but not including, `ends[j]`: itself and its descendants.
    """

    prefix: list[int]
    local: list[int]
    ends: list[int]
    rows: int


class RowRead(Struct, array_like=True):
    row: int
    ids: list[int]
    top_k: int


class Pass(Struct, array_like=True):
    tokens: list[int] = []
    positions: list[int] = []
    spans: list[Span] = []
    reads: list[RowRead] = []


class RowResult(Struct, array_like=True):
    logprobs: list[float]
    best: tuple[int, float]
    top: list[tuple[int, float]]
