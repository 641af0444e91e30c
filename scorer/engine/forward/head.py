"""From final hidden states to the logprobs that a pass's reads ask for."""

from typing import Any

import numpy as np
import torch

from scorer.engine.forward.model import Model
from scorer.engine.forward.upload import Tables, Uploaded
from scorer.engine.tree.messages import RowRead, RowResult

_LOGITS_AT_ONCE = 2**24  # On a CPU. Floats: 64 MiB.
_ROWS_AT_ONCE = 1024  # On a GPU, which sets memory aside for as many.
_BLOCK = 128


def head_tables(reads: list[RowRead]) -> Tables:
    """The rows to read; and for each logprob asked for, the number of its read, and its token."""
    return {
        "read": np.array([read.row for read in reads], np.int64),
        "asked_of": np.array([n for n, read in enumerate(reads) for _ in read.ids], np.int64),
        "asked": np.array([token for read in reads for token in read.ids], np.int64),
    }


def read_head(model: Model, hidden: Any, reads: list[RowRead], tables: Uploaded) -> list[RowResult]:
    step = max(_LOGITS_AT_ONCE // model.vocab_size, 1) if model.like.is_cpu else _ROWS_AT_ONCE
    results, asked = [], slice(0, 0)
    for start in range(0, len(reads), step):
        chunk = reads[start : start + step]
        asked = slice(asked.stop, asked.stop + sum(len(read.ids) for read in chunk))
        rows, ids = tables["asked_of"][asked] - start, tables["asked"][asked]
        most = min(max(1, *(read.top_k for read in chunk)), model.vocab_size)
        logits = model.logits(hidden[tables["read"][start : start + step]], rows, ids, most)
        logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)
        found = logprobs[rows, ids], *likeliest(logprobs, most)
        wanted, top_values, top_ids = (each.tolist() for each in found)
        values = iter(wanted)
        tops = ([*zip(*row, strict=True)] for row in zip(top_ids, top_values, strict=True))
        results += [
            RowResult([next(values) for _ in read.ids], top[0], top[: read.top_k])
            for read, top in zip(chunk, tops, strict=True)
        ]
    return results


def likeliest(scores: Any, count: int) -> tuple[Any, Any]:
    """As `topk`, which on a CPU takes four times as long: it looks only in the best blocks."""
    rows, width = scores.shape
    if not scores.is_cpu or width % _BLOCK or count * _BLOCK * 4 > width:
        values, places = scores.topk(count) if count > 1 else scores.max(-1, keepdim=True)
        return values, places
    blocks = scores.reshape(rows, -1, _BLOCK).amax(-1).topk(count).indices
    ids = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    values, places = scores.gather(1, ids).topk(count)
    return values, ids.gather(1, places)
