"""Gathers a query's hidden-state readouts from the passes that its tokens are in."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scorer.engine.interface import Tap
from scorer.engine.tree.messages import Pass, RowTap


class TapCollector:
    def __init__(self, taps: Sequence[Tap]) -> None:
        self._taps = taps
        self._pieces: list[list[NDArray[np.float32]]] = [[] for _ in taps]
        # For each pass: the tap, its index in the pass, and the rows of its result.
        self._awaited: deque[list[tuple[int, int, int]]] = deque()

    def ask(self, batch: Pass, positions: range, first_row: int) -> None:
        """The context's tokens at `positions` are the pass's rows from `first_row` on."""
        shift = first_row - positions.start
        self._awaited.append([])
        for number, tap in enumerate(self._taps):
            start, stop = max(tap.start, positions.start), min(tap.stop, positions.stop)
            if start >= stop:
                continue
            if tap.weights is not None and tap.weights not in batch.weights:
                batch.weights.append(tap.weights)
            weights = None if tap.weights is None else batch.weights.index(tap.weights)
            self._awaited[-1].append((number, len(batch.taps), 1 if tap.mean else stop - start))
            batch.taps.append(RowTap(tap.layer, start + shift, stop + shift, weights, tap.mean))

    def absorb(self, results: list[bytes]) -> bool:
        """Returns whether the new values are all finite."""
        finite = True
        for number, index, rows in self._awaited.popleft():
            piece = np.frombuffer(results[index], np.float32).reshape(rows, -1)
            self._pieces[number].append(piece)
            finite &= bool(np.isfinite(piece).all())
        return finite

    def values(self) -> list[NDArray[np.float32]]:
        return [
            np.sum(pieces, axis=0) / (tap.stop - tap.start) if tap.mean else np.concatenate(pieces)
            for tap, pieces in zip(self._taps, self._pieces, strict=True)
            if pieces  # A NaN ends a query early.
        ]
