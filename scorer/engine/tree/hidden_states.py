"""Gathers a query's hidden-state readouts from the passes that its tokens are in."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scorer.engine.interface import HiddenStateRequest
from scorer.engine.tree.messages import Pass, RowStateRequest


class HiddenStateCollector:
    def __init__(self, state_requests: Sequence[HiddenStateRequest]) -> None:
        self._state_requests = state_requests
        self._pieces: list[list[NDArray[np.float32]]] = [[] for _ in state_requests]
        # For each pass: the request, its index in the pass, and the rows of its result.
        self._awaited: deque[list[tuple[int, int, int]]] = deque()

    def ask(self, batch: Pass, positions: range, first_row: int) -> None:
        """The context's tokens at `positions` are the pass's rows from `first_row` on."""
        shift = first_row - positions.start
        self._awaited.append([])
        for number, wanted in enumerate(self._state_requests):
            start, stop = max(wanted.start, positions.start), min(wanted.stop, positions.stop)
            if start >= stop:
                continue
            if wanted.weights is not None and wanted.weights not in batch.weights:
                batch.weights.append(wanted.weights)
            weights = None if wanted.weights is None else batch.weights.index(wanted.weights)
            self._awaited[-1].append(
                (number, len(batch.state_requests), 1 if wanted.mean else stop - start)
            )
            batch.state_requests.append(
                RowStateRequest(wanted.layer, start + shift, stop + shift, weights, wanted.mean)
            )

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
            np.sum(pieces, axis=0) / (wanted.stop - wanted.start)
            if wanted.mean
            else np.concatenate(pieces)
            for wanted, pieces in zip(self._state_requests, self._pieces, strict=True)
            if pieces  # A NaN ends a query early.
        ]
