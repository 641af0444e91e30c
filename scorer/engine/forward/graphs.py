"""CUDA graphs of the forward pass. One replay takes the place of hundreds of calls from Python.

A graph has a fixed number of rows, so a pass is padded to the next size. The head and hidden states
stay outside, since what they read differs from pass to pass.
"""

from bisect import bisect_left
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from scorer.engine.forward.forward import Forward
from scorer.engine.forward.mismatch import compare
from scorer.engine.forward.upload import Tables, Uploaded, Uploader
from scorer.engine.tree.messages import Pass, Span, Stores
from scorer.engine.tree.self_test import sample_passes

# Past the last, the card takes longer over a pass than Python does.
_SIZES = (*range(16, 128, 16), *range(128, 512, 32), *range(512, 1024, 64), *range(1024, 2049, 128))


def graph_bytes(pass_tokens: int) -> int:
    """Memory to set aside for the activations, which all graphs share, and for the graphs."""
    return min(pass_tokens, _SIZES[-1]) * 2**18 + 2**26


class Graphs:
    def __init__(self, forward: Forward, upload: Uploader, stores: Stores, pass_tokens: int):
        """Captures each size, and raises unless its replay of another pass gives what Python's
        calls give."""
        self._forward, self._upload, self._spare_slot = forward, upload, stores.slots
        self._sizes = _SIZES[: bisect_left(_SIZES, pass_tokens) + 1]
        self._graphs: dict[int, Any] = {}
        self._hidden: Any = None
        model, pool = forward.model, torch.cuda.graph_pool_handle()
        for rows in reversed(self._sizes):  # The smaller then fit into the largest's memory.
            # A first pass reads only what it writes, so it can run twice.
            first = sample_passes(
                stores, min(rows, pass_tokens), model.max_tokens, model.vocab_size
            )
            sample = self._padded(first[0], rows)
            blank = replace(sample, tokens=[0] * rows, positions=[0] * rows)
            expected = forward(sample, upload(self._tables(sample)))
            if self._hidden is None:
                self._hidden = torch.empty_like(expected)
            tables = upload(self._tables(blank))
            self._graphs[rows] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graphs[rows], pool, capture_error_mode="thread_local"):
                self._hidden[:rows].copy_(forward(blank, tables))
            upload(self._tables(sample))
            self._graphs[rows].replay()
            compare(self._hidden[:rows], expected, model.like.dtype)

    def replay(self, batch: Pass, more: Tables) -> tuple[Any, Uploaded] | None:
        """The final hidden states, and the upload, which has `more` tables in it. None if no graph
        has room for the pass."""
        if len(batch.tokens) > self._sizes[-1]:
            return None
        rows = self._sizes[bisect_left(self._sizes, len(batch.tokens))]
        try:
            tables = self._tables(self._padded(batch, rows)) | more
        except OverflowError:
            return None
        if not self._upload.fits(tables):
            return None
        uploaded = self._upload(tables)
        self._graphs[rows].replay()
        return self._hidden, uploaded

    def _padded(self, batch: Pass, rows: int) -> Pass:
        """The spare rows are real: texts of one token. Unwritten, they might hold NaNs, which a
        mixture's router or a quantiser's scale would pass on."""
        spare = rows - len(batch.tokens)
        if not spare:
            return batch
        zeros, own = [0] * spare, [*range(spare)]
        span = Span(b"", [self._spare_slot] * spare, zeros, [*range(1, spare + 1)], own)
        lineage = batch.lineage and replace(
            batch.lineage,
            parents=batch.lineage.parents + [-1] * spare,
            starts=[*batch.lineage.starts, len(batch.lineage.parents)],
        )
        return Pass(
            batch.tokens + zeros, batch.positions + zeros, [*batch.spans, span], lineage=lineage
        )

    def _tables(self, padded: Pass) -> Tables:
        tables = self._forward.tables(padded)
        for name, length in self._forward.room(len(padded.tokens)).items():
            given = tables[name]
            if len(given) > length:
                raise OverflowError(f"A graph has room for {length} {name}, not {len(given)}")
            tables[name] = np.zeros((length, *given.shape[1:]), given.dtype)
            tables[name][: len(given)] = given
        return tables
