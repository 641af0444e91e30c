"""Makes Triton's interpreter behave more like a card."""

import itertools
import os
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime import JITFunction, interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle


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


def skip_repeated_work():
    """Half of its time goes on overflow checks that only a debug build asserts, and on patching
    the language again for each call inside a kernel."""
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    own_patch, own_run, patched = interpreter._patch_lang, InterpretedFunction.run, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return own_patch(function)
        return None

    def run(*given, **named):
        patched.clear()  # Each launch undoes its patches.
        return own_run(*given, **named)

    interpreter._patch_lang, InterpretedFunction.run = patch_once, run


def interpret():
    """For kernels that are imported after this, even if Triton itself was imported before."""
    os.environ["TRITON_INTERPRET"] = "1"
    JITFunction.__call__ = lambda self, *a, **k: InterpretedFunction(self.fn)(*a, **k)
    mend_bfloat16()
    skip_repeated_work()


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
