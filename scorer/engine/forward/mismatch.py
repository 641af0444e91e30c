"""Tells a wrong result from rounding, and puts a failure in a few words."""

from typing import Any

import torch

# The error of any one row, as a share of its length.
_ROUNDING = {torch.float32: 1e-4, torch.float16: 0.01, torch.bfloat16: 0.05}


class Mismatch(Exception):
    pass


def compare(got: Any, expected: Any, dtype: Any) -> None:
    """Each is a tensor, or a tuple of them."""
    pairs = zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]
    for ours, theirs in pairs:
        if ours.shape != theirs.shape:
            raise Mismatch(f"it gave the shape {tuple(ours.shape)} for {tuple(theirs.shape)}")
        ours, theirs = (each.float().reshape(len(each), -1) for each in (ours, theirs))
        lengths = theirs.norm(dim=1)
        error = ((ours - theirs).norm(dim=1) / (lengths + 0.1 * lengths.mean() + 1e-30)).max()
        if not error <= _ROUNDING[dtype]:  # A NaN fails too.
            raise Mismatch(f"a row was off by {error:.2g} of its length")


def first_line(error: BaseException) -> str:
    """Of the root cause, since Triton wraps a compiler's message in lines of source."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, Mismatch) else f"{type(error).__name__}: {line}"
