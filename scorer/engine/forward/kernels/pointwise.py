"""Norms, gated activations and rotary embeddings, each in one launch and in float32 inside."""

from typing import Any, Literal

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

NORMS, ACTIVATIONS, ROTATION = "norms", "activations", "rotary embedding"

Activation = Literal["silu", "sigmoid", "gelu_tanh"]

_AT_ONCE = 2048  # Values for each program.


def rms_norm(
    weight: Any,
    epsilon: float,
    hidden: Any,
    residual: Any = None,
    *,
    offset: float = 0.0,
    gate: Any = None,
    activation: Activation = "silu",
    gate_first: bool = False,
) -> Any:
    """Scales by `weight + offset`. A `residual` is added first, and the sum is returned too. That
    stays in float32, since rounding it at every layer would double the drift."""
    size, pad = hidden.shape[-1], triton.next_power_of_2(hidden.shape[-1])
    vectors, block = hidden.numel() // size, max(_AT_ONCE // pad, 1)
    output = hidden.new_empty(hidden.shape)
    summed = None if residual is None else hidden.new_empty(hidden.shape, dtype=torch.float32)
    heads = hidden.shape[-2] if hidden.ndim > 2 else 1
    norm_kernel[(triton.cdiv(vectors, block),)](
        *_by_head(hidden, heads, size), *_by_head(residual, heads, size),
        *_by_head(gate, heads, size), weight, output, summed, vectors, epsilon, offset,
        HEADS=heads, SIZE=size, PAD=pad, BLOCK=block, ACTIVATION=activation, GATE_FIRST=gate_first,
        num_warps=min(max(pad // 512, 4), 16),
    )  # fmt: skip
    return output if residual is None else (output, summed)


def activate_and_multiply(activation: Activation, both: Any) -> Any:
    """`both` has the gates and then the values."""
    size = both.shape[-1] // 2
    output = both.new_empty(*both.shape[:-1], size)
    activation_kernel[output.numel() // size, triton.cdiv(size, _AT_ONCE // 2)](
        both.contiguous(), output, SIZE=size, BLOCK=_AT_ONCE // 2, ACTIVATION=activation
    )
    return output


def rotate(cache: Any, size: int, by_halves: bool, positions: Any, query: Any, key: Any) -> Any:
    """`cache` has each position's cosines and then its sines, for the start of a head of `size`.
    A value pairs with the one half of that further on if `by_halves`, and else with the next."""
    rows = len(positions)
    heads, kv_heads = (each.numel() // (rows * size) for each in (query, key))
    turned = query.new_empty(query.shape), key.new_empty(key.shape)
    pad = triton.next_power_of_2(size) // 2
    block = max(_AT_ONCE // 4 // pad, 1)
    rotation_kernel[rows, triton.cdiv(heads, block) + triton.cdiv(kv_heads, block)](
        *_by_head(query, heads, size), *_by_head(key, kv_heads, size), *turned, cache, positions,
        HEADS=heads, KV_HEADS=kv_heads, SIZE=size, PAIRS=cache.shape[1] // 2, PAD=pad, BLOCK=block,
        BY_HALVES=by_halves,
    )  # fmt: skip
    return turned


def _by_head(values: Any, heads: int, size: int) -> tuple[Any, int, int]:
    """With the strides of its rows and its heads. As a rule it is a part of a projection's row."""
    if values is None:
        return None, 0, 0
    shaped = values.reshape(-1, heads, size)
    shaped = shaped if shaped.stride(2) == 1 else shaped.contiguous()
    return shaped, shaped.stride(0), shaped.stride(1)


@triton.jit
def _activate(x: tensor, ACTIVATION: constexpr) -> tensor:
    x = x.to(tl.float32)
    if ACTIVATION == "sigmoid":
        return tl.sigmoid(x)
    elif ACTIVATION == "silu":  # noqa: RET505
        return x * tl.sigmoid(x)
    else:
        return x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@triton.jit(do_not_specialize=["vectors"])
def norm_kernel(
    Hidden: tensor, hidden_row: tensor, hidden_head: tensor, Residual: tensor, residual_row: tensor,
    residual_head: tensor, Gate: tensor, gate_row: tensor, gate_head: tensor, Weight: tensor,
    Output: tensor, Summed: tensor, vectors: tensor, epsilon: tensor, offset: tensor,
    HEADS: constexpr, SIZE: constexpr, PAD: constexpr, BLOCK: constexpr, ACTIVATION: constexpr,
    GATE_FIRST: constexpr,
) -> None:  # fmt: skip
    vector = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    row, head, at = vector // HEADS, vector % HEADS, tl.arange(0, PAD)[None, :]
    mask = (vector < vectors) & (at < SIZE)
    x = tl.load(Hidden + row * hidden_row + head * hidden_head + at, mask, 0).to(tl.float32)
    weight = tl.load(Weight + at, at < SIZE, 0).to(tl.float32) + offset
    if Residual is not None:
        x += tl.load(Residual + row * residual_row + head * residual_head + at, mask, 0)
        tl.store(Summed + vector * SIZE + at, x, mask)
    if Gate is not None:
        gate = _activate(
            tl.load(Gate + row * gate_row + head * gate_head + at, mask, 0), ACTIVATION
        )
        if GATE_FIRST:
            x *= gate
        else:
            weight = weight * gate
    scale = tl.rsqrt(tl.sum(x * x, 1) / SIZE + epsilon)[:, None]
    tl.store(Output + vector * SIZE + at, x * scale * weight, mask)


@triton.jit
def activation_kernel(
    Both: tensor, Output: tensor, SIZE: constexpr, BLOCK: constexpr, ACTIVATION: constexpr,
) -> None:  # fmt: skip
    row, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(Both + row * (2 * SIZE) + at, at < SIZE, 0)
    value = tl.load(Both + row * (2 * SIZE) + SIZE + at, at < SIZE, 0)
    tl.store(Output + row * SIZE + at, _activate(gate, ACTIVATION) * value, at < SIZE)


@triton.jit
def rotation_kernel(
    Query: tensor, query_row: tensor, query_head: tensor, Key: tensor, key_row: tensor,
    key_head: tensor, NewQuery: tensor, NewKey: tensor, Cache: tensor, Positions: tensor,
    HEADS: constexpr, KV_HEADS: constexpr, SIZE: constexpr, PAIRS: constexpr, PAD: constexpr,
    BLOCK: constexpr, BY_HALVES: constexpr,
) -> None:  # fmt: skip
    row, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK
    pair = tl.arange(0, PAD)[None, :]
    angle = Cache + tl.load(Positions + row) * (2 * PAIRS) + pair
    # The rest of a head is paired off too, and turned by no angle.
    cos = tl.load(angle, pair < PAIRS, 1).to(tl.float32)
    sin = tl.load(angle + PAIRS, pair < PAIRS, 0).to(tl.float32)
    if not BY_HALVES:
        one, other = 2 * pair, 2 * pair + 1
    elif 2 * PAIRS == SIZE:
        one, other = pair, pair + PAIRS
    else:
        one = tl.where(pair < PAIRS, pair, pair + PAIRS)
        other = tl.where(pair < PAIRS, pair + PAIRS, pair + SIZE // 2)

    if first < HEADS:
        Old, head_stride, New, heads = Query + row * query_row, query_head, NewQuery, HEADS
    else:
        Old, head_stride, New, heads = Key + row * key_row, key_head, NewKey, KV_HEADS
        first -= (HEADS + BLOCK - 1) // BLOCK * BLOCK
    head = (first + tl.arange(0, BLOCK))[:, None]
    mask = (head < heads) & (pair < SIZE // 2)
    old, new = Old + head * head_stride, New + (row * heads + head) * SIZE
    x, y = tl.load(old + one, mask, 0), tl.load(old + other, mask, 0)
    tl.store(new + one, x * cos - y * sin, mask)
    tl.store(new + other, y * cos + x * sin, mask)
