"""A layer's attention for a whole pass, in one launch.

A program takes a tile: a few rows of one span, for all the query heads of one key head. It reads
keys and values straight from the store. The span's keys are its prefix, and then its local entries.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from scorer.engine.forward.layers import AttentionLayer
from scorer.engine.forward.upload import Tables, Uploaded, table
from scorer.engine.tree.messages import Pass

_TILE = constexpr(7)  # The columns of a tile's row in its table.
_LOG2_E = constexpr(1.4426950408889634)
_STORED_AT_ONCE = 1024


class AttentionKernel:
    name = "attention"

    def __init__(self, layers: list[AttentionLayer], dtype: Any) -> None:
        self._tile_rows = min(
            _tuning(layer, dtype)["LANES"] * layer.kv_heads // layer.heads for layer in layers
        )

    def room(self, rows: int) -> dict[str, int]:
        """Enough tiles for spans of eight rows."""
        return {"tiles": rows // self._tile_rows + rows // 8 + 2}

    def tables(self, batch: Pass) -> Tables:
        slots: list[int] = []
        own: list[int] = []
        keys: list[Any] = []
        tiles, first_key = [], 0
        for span in batch.spans:
            far, near = span.prefix_slots, table((span.local, span.positions, span.ends))
            local = len(span.local)
            # The entries that every later one sees.
            stem = int(np.append(near[2 * local :] < local, True).argmax())
            for at in range(0, len(span.own), self._tile_rows):
                rows = span.own[at : at + self._tile_rows]
                common, stop = len(far) + min(rows[0] + 1, stem), len(far) + rows[-1] + 1
                tiles.append((len(own) + at, len(rows), first_key, len(far), local, common, stop))
            slots += span.row_slots
            own += span.own
            keys += far, near
            first_key += len(far) + len(near)
        return {
            "slots": table(slots),
            "own": table(own),
            "tiles": table(tiles, _TILE.value),
            "keys": np.concatenate(keys),  # Last, since no graph has a fixed room for it.
        }

    def __call__(
        self, layer: AttentionLayer, tables: Uploaded, query: Any, key: Any, value: Any
    ) -> Any:
        rows, weighting = len(tables["own"]), layer.weighting
        sizes = {"KV_HEADS": layer.kv_heads, "KEY": layer.key_size, "VALUE": layer.value_size}
        if not layer.shares:
            key, value = _by_row(key, rows), _by_row(value, rows)
            blocks = triton.cdiv(max(key.shape[1], value.shape[1]), _STORED_AT_ONCE)
            store_kernel[rows, blocks](
                key, value, layer.store, tables["slots"], key.stride(0), value.stride(0),
                **sizes, BLOCK=_STORED_AT_ONCE,
            )  # fmt: skip
        query = _by_row(query, rows)
        output = query.new_empty(rows, layer.heads * layer.value_size)
        attention_kernel[len(tables["tiles"]), layer.kv_heads](
            query, layer.store, output, tables["tiles"], tables["own"], tables["keys"],
            query.stride(0), weighting.scale, weighting.cap or None, weighting.slopes,
            weighting.sinks, layer.window or 0,
            **sizes, GROUP=layer.heads // layer.kv_heads, WINDOWED=bool(layer.window),
            **_tuning(layer, query.dtype),
        )  # fmt: skip
        return output


def _by_row(heads: Any, rows: int) -> Any:
    flat = heads.reshape(rows, -1)
    return flat if flat.stride(1) == 1 else flat.contiguous()


def _tuning(layer: AttentionLayer, dtype: Any) -> dict[str, int]:
    """A lane is one head of one row. These spill no registers on sm_80, sm_89 or sm_90."""
    key, value, group = (
        triton.next_power_of_2(size)
        for size in (layer.key_size, layer.value_size, layer.heads // layer.kv_heads)
    )
    size = max(key, value)
    if dtype.itemsize == 4:
        lanes, block, warps, stages = 16, 16, 8, 1
    elif size <= 128:
        lanes, block, warps, stages = 64, 64 if size <= 64 else 32, 4, 3
    elif size <= 256 and not (layer.window or layer.weighting.cap):  # With them it spills.
        lanes, block, warps, stages = 64, 32, 4, 2
    else:
        lanes, block, warps, stages = (32, 32, 8, 2) if size <= 256 else (16, 16, 8, 2)
    return {
        "KEY_PAD": max(key, 16),
        "VALUE_PAD": max(value, 16),
        "LANES": max(lanes, group),
        "BLOCK": block,
        "num_warps": warps if group <= lanes else 8,
        "num_stages": stages,
    }


@triton.jit
def store_kernel(
    Key: tensor, Value: tensor, Store: tensor, Slots: tensor, key_stride: tensor,
    value_stride: tensor, KV_HEADS: constexpr, KEY: constexpr, VALUE: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = Store + tl.load(Slots + row).to(tl.int64) * (KV_HEADS * (KEY + VALUE))
    is_key, is_value = at < KV_HEADS * KEY, at < KV_HEADS * VALUE
    key = tl.load(Key + row * key_stride + at, is_key)
    value = tl.load(Value + row * value_stride + at, is_value)
    tl.store(slot + at // KEY * VALUE + at, key, is_key)
    tl.store(slot + (at // VALUE + 1) * KEY + at, value, is_value)


@triton.jit(do_not_specialize=["window"])
def attention_kernel(
    Query: tensor, Store: tensor, Output: tensor, Tiles: tensor, Own: tensor, Keys: tensor,
    query_stride: tensor, scale: tensor, cap: tensor, Slopes: tensor, Sinks: tensor, window: tensor,
    KV_HEADS: constexpr, KEY: constexpr, VALUE: constexpr, GROUP: constexpr, WINDOWED: constexpr,
    KEY_PAD: constexpr, VALUE_PAD: constexpr, LANES: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    tile, kv_head = Tiles + _TILE * tl.program_id(0), tl.program_id(1)
    first_row, rows = tl.load(tile), tl.load(tile + 1)
    if rows == 0:
        return
    far, local = tl.load(tile + 3), tl.load(tile + 4)
    common, stop = tl.load(tile + 5), tl.load(tile + 6)
    # All three by a key's number, though the last two begin after the prefix.
    Slots = Keys + tl.load(tile + 2)
    Positions, Ends = Slots + local, Slots + 2 * local

    lane, key_at, value_at = tl.arange(0, LANES), tl.arange(0, KEY_PAD), tl.arange(0, VALUE_PAD)
    in_key, in_value = key_at[None, :] < KEY, value_at[None, :] < VALUE
    row = (first_row + tl.minimum(lane // GROUP, rows - 1)).to(tl.int64)
    head = kv_head * GROUP + lane % GROUP
    own = far + tl.load(Own + row)
    position = tl.load(Positions + own)
    query = tl.load(Query + (row * query_stride + head * KEY)[:, None] + key_at[None, :], in_key, 0)

    # The online softmax, in base 2. A sink is a key that is always seen, and has no value.
    top, total = tl.full([LANES], -1e30, tl.float32), tl.zeros([LANES], tl.float32)
    if Sinks is not None:
        top, total = tl.load(Sinks + head).to(tl.float32) * _LOG2_E, total + 1
    mixed = tl.zeros([LANES, VALUE_PAD], tl.float32)

    # Keys that all the tile's rows see need no mask. A key's position is at most its number.
    masked_from = 0
    if WINDOWED:
        masked_from = tl.maximum(tl.min(position) + 1 - window, 0)
    elif Slopes is None:
        masked_from = common // BLOCK * BLOCK
    for masked in tl.static_range(WINDOWED or Slopes is not None, 2):
        for start in range(masked_from if masked else 0, stop if masked else masked_from, BLOCK):
            number = start + tl.arange(0, BLOCK)
            # Past the end it reads the last key again, as any other slot might hold a NaN.
            slot = tl.load(Slots + tl.minimum(number, stop - 1)).to(tl.int64)
            stored = Store + ((slot * KV_HEADS + kv_head) * (KEY + VALUE))[:, None]
            key = tl.load(stored + key_at[None, :], in_key, 0)
            score = tl.dot(query, tl.trans(key), input_precision="ieee") * (scale * _LOG2_E)
            if cap is not None:
                score = cap * _LOG2_E * _tanh(score / (cap * _LOG2_E))
            if masked:
                is_local = (number >= far) & (number < stop)
                end = far + tl.load(Ends + number, is_local, local)
                seen = (number[None, :] <= own[:, None]) & (own[:, None] < end[None, :])
                if WINDOWED or Slopes is not None:
                    at = tl.where(is_local, tl.load(Positions + number, is_local, 0), number)
                    distance = position[:, None] - at[None, :]
                    if WINDOWED:
                        seen &= distance < window
                    if Slopes is not None:
                        score -= (tl.load(Slopes + head) * _LOG2_E)[:, None] * distance
                score = tl.where(seen, score, float("-inf"))
            new_top = tl.maximum(top, tl.max(score, 1))
            weight, fade = tl.exp2(score - new_top[:, None]), tl.exp2(top - new_top)
            value = tl.load(stored + KEY + value_at[None, :], in_value, 0)
            mixed = tl.dot(
                weight.to(value.dtype), value, mixed * fade[:, None], input_precision="ieee"
            )
            top, total = new_top, total * fade + tl.sum(weight, 1)

    output = Output + ((row * (KV_HEADS * GROUP) + head) * VALUE)[:, None] + value_at[None, :]
    tl.store(output, mixed / total[:, None], (lane < rows * GROUP)[:, None] & in_value)


@triton.jit
def _tanh(x: tensor) -> tensor:
    """Near zero the sigmoid's rounding, times a cap of 50, would show; so a series takes over."""
    square = x * x
    series = x * (1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315))))
    return tl.where(square < 0.04, series, 2 * tl.sigmoid(2 * x) - 1)
