"""Makes Triton's interpreter behave more like a card."""

import itertools
import random
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle


def mend_bfloat16():
    """As it comes, it multiplies a bfloat16's bits as an integer, and truncates for rounding."""
    own_cast, own_dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def cast(self, given, kind):
        if given.dtype.scalar == tl.bfloat16:
            given = TensorHandle((given.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if kind.scalar != tl.bfloat16:
            return own_cast(self, given, kind)
        rounded = torch.tensor(given.data.astype(np.float32)).bfloat16().view(torch.uint16)
        return TensorHandle(rounded.numpy(), tl.bfloat16)

    def dot(self, first, second, *rest):
        return own_dot(self, cast(self, first, tl.float32), cast(self, second, tl.float32), *rest)

    InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot = cast, dot


@contextmanager
def shuffled_programs(seed):
    """A card runs a launch's programs in any order. The interpreter's own would hide a race."""
    draw, order = random.Random(seed), []

    def set_grid_dim(self, *sizes):
        self.grid_dim, order[:] = sizes, itertools.product(*map(range, sizes))
        draw.shuffle(order)

    def set_grid_idx(self, *_):
        self.grid_idx = order.pop()

    with patch.multiple(InterpreterBuilder, set_grid_dim=set_grid_dim, set_grid_idx=set_grid_idx):
        yield
