"""Sends all the tables of a pass to the device in one copy."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Tables = dict[str, NDArray[Any]]
Uploaded = dict[str, Any]  # The same, as tensors.

_BUFFER_BYTES = 2**23
_ALIGNMENT = 16  # Triton would compile a kernel again for any other.


def table(rows: Any, *width: int) -> NDArray[np.int32]:
    return np.array(rows, np.int32).reshape(-1, *width)


class Uploader:
    """Tables lie in order in one lasting buffer. So a table's address, which a CUDA graph holds,
    depends only on the sizes of those before it."""

    def __init__(self, device: Any) -> None:
        self._device = device
        if device.type == "cuda":
            self._staged = torch.empty(_BUFFER_BYTES, dtype=torch.uint8, pin_memory=True)
            self._buffer = torch.empty_like(self._staged, device=device)
            self._copied = torch.cuda.Event()

    @staticmethod
    def fits(tables: Tables) -> bool:
        return _starts(tables)[-1] <= _BUFFER_BYTES

    def __call__(self, tables: Tables) -> Uploaded:
        if self._device.type == "cpu":
            return {name: torch.from_numpy(each) for name, each in tables.items()}
        *starts, size = _starts(tables)
        if lasting := self._device.type == "cuda" and size <= _BUFFER_BYTES:
            self._copied.synchronize()  # The last pass's copy may still be reading it.
        staged = self._staged[:size] if lasting else torch.empty(size, dtype=torch.uint8)
        raw = staged.numpy()
        for start, each in zip(starts, tables.values(), strict=True):
            raw[start : start + each.nbytes] = each.ravel().view(np.uint8)
        if lasting:
            sent = self._buffer[:size].copy_(staged, non_blocking=True)
            self._copied.record()
        else:
            sent = staged.to(self._device)
        return _Views(sent, starts, tables)


class _Views(dict[str, Any]):
    """Each is made on first use, since a graph's replay needs only the head's."""

    def __init__(self, sent: Any, starts: list[int], tables: Tables) -> None:
        self._sent, self._starts, self._tables = (
            sent,
            dict(zip(tables, starts, strict=True)),
            tables,
        )

    def __missing__(self, name: str) -> Any:
        start, each = self._starts[name], self._tables[name]
        raw = self._sent[start : start + each.nbytes]
        view = self[name] = raw.view(getattr(torch, each.dtype.name)).view(each.shape)
        return view


def _starts(tables: Tables) -> list[int]:
    """And the end of the last."""
    return [0, *accumulate(each.nbytes + -each.nbytes % _ALIGNMENT for each in tables.values())]
