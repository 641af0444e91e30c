"""A gated delta layer over a whole pass, in five launches. `recurrence` has the formulas.

    convolve   each entry's query, key and value
    prepare    all that a step needs and that does not depend on the state, for all steps at once
    scan       the steps in order, with a strip of one head's state in registers
    record     the pass's rows, into the journal
    save       states and their tails, from scratch places into the store

Only the last two write to the store, since a pass may read a place and also give it away.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from scorer.engine.forward.kernels import gated_delta_plan as plan
from scorer.engine.forward.layers import GatedDelta
from scorer.engine.forward.upload import Tables, Uploaded
from scorer.engine.tree.messages import Pass

_CONVOLVED_AT_ONCE = 16
_COPIED_AT_ONCE = 4096
_STRIP = 64


class GatedDeltaKernel:
    name = "gated delta"

    def __init__(self, layers: list[GatedDelta], dtype: Any) -> None:
        (self._width,) = {len(layer.weight) for layer in layers}
        self._first = layers[0]
        # Without tensor cores, larger blocks would spill registers.
        self._run_rows = 16 if dtype.itemsize == 4 else 64
        # Four warps save up to half the time, but spill registers on sm_80 and sm_89.
        self._warps = 4 if dtype.itemsize == 2 and _is_hopper(self._first.weight) else 8

    def room(self, rows: int) -> dict[str, int]:
        return plan.room(rows, self._run_rows)

    def tables(self, batch: Pass) -> Tables:
        assert batch.lineage is not None
        states = len(self._first.store.states) - 1
        return plan.tables(batch.lineage, self._width, self._run_rows, states)

    def __call__(self, layer: GatedDelta, tables: Uploaded, inputs: Any, extra: Any) -> Any:
        store, (width, channels), size = layer.store, layer.weight.shape, self._run_rows
        windows, steps, kept = tables["windows"], tables["steps"], tables["kept"]
        line = {"CHANNELS": channels, "EXTRA": layer.extra}
        heads = {
            "KEY_HEADS": layer.key_heads,
            "KEY": layer.key_size,
            "KEY_PAD": max(triton.next_power_of_2(layer.key_size), 16),
        }
        places = max(len(kept), 1)
        convolved = inputs.new_empty(len(windows), channels)
        tails = inputs.new_empty(places, width - 1, channels)
        matrices = inputs.new_empty(len(steps), layer.heads, 2, size, size)
        factors = inputs.new_empty(len(steps), layer.heads, 3, size, dtype=torch.float32)
        scratch = store.states.new_empty(places, *layer.state_shape)
        output = inputs.new_empty(len(inputs), layer.heads, layer.value_size)

        blocks = (
            triton.cdiv(len(windows), _CONVOLVED_AT_ONCE),
            triton.cdiv(channels, layer.key_size),
        )
        convolve_kernel[blocks](
            inputs, store.history, convolved, tails, layer.weight, layer.bias, windows,
            inputs.stride(0), len(windows), **line, **heads, WIDTH=width, BLOCK=_CONVOLVED_AT_ONCE,
        )  # fmt: skip
        prepare_kernel[len(steps), layer.heads](
            convolved, extra, store.history, matrices, factors, layer.rate, layer.step_bias,
            steps, windows, tables["parents"], extra.stride(0),
            **line, **heads, HEADS=layer.heads, WIDTH=width, RUN=size,
            HALVINGS=size.bit_length() - 1, num_warps=self._warps,
        )  # fmt: skip
        strip = min(_STRIP, size)
        scan_kernel[triton.cdiv(layer.value_size, strip), layer.heads, plan.LANES](
            convolved, matrices, factors, store.states, scratch, output,
            tables["lanes"], tables["chains"], steps, windows,
            CHANNELS=channels, **heads, HEADS=layer.heads, VALUE=layer.value_size, WIDTH=width,
            RUN=size, STRIP=strip, num_warps=self._warps, num_stages=2,
        )  # fmt: skip
        if records := len(tables["records"]):
            record_kernel[records, triton.cdiv(channels, _COPIED_AT_ONCE)](
                inputs, extra, store.journal, tables["records"], inputs.stride(0), extra.stride(0),
                **line, BLOCK=_COPIED_AT_ONCE,
            )  # fmt: skip
        if len(kept):
            state = scratch[0].numel()
            save_kernel[len(kept), triton.cdiv(max(state, tails[0].numel()), _COPIED_AT_ONCE)](
                scratch, tails, store.states, store.history, kept,
                **line, STATE=state, TAIL=width - 1, BLOCK=_COPIED_AT_ONCE,
            )  # fmt: skip
        return output


def _is_hopper(like: Any) -> bool:
    return bool(like.is_cuda) and torch.cuda.get_device_capability(like.device)[0] == 9


@triton.jit(do_not_specialize=["entries"])
def convolve_kernel(
    Inputs: tensor, History: tensor, Convolved: tensor, Tails: tensor, Weight: tensor, Bias: tensor,
    Windows: tensor, stride: tensor, entries: tensor, CHANNELS: constexpr, EXTRA: constexpr,
    KEY_HEADS: constexpr, KEY: constexpr, KEY_PAD: constexpr, WIDTH: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    first, head = tl.program_id(0) * BLOCK, tl.program_id(1)
    if tl.load(Windows + first * (WIDTH + 1)) == 0:
        return
    entry, channel = first + tl.arange(0, BLOCK), head * KEY + tl.arange(0, KEY_PAD)
    window, is_entry = Windows + entry * (WIDTH + 1), entry < entries
    wide = ((tl.arange(0, KEY_PAD) < KEY) & (channel < CHANNELS))[None, :]
    channel = channel[None, :]
    place = tl.load(window + WIDTH, is_entry, 0)[:, None]

    total = tl.zeros([BLOCK, KEY_PAD], tl.float32) + tl.load(Bias + channel, wide, 0)
    for back in tl.static_range(WIDTH):
        source = tl.load(window + back, is_entry, 0)[:, None]
        line = _line(source, Inputs, stride, History, CHANNELS + EXTRA)
        given = tl.load(line + channel, (source != 0) & wide, 0)
        total += given.to(tl.float32) * tl.load(Weight + back * CHANNELS + channel, wide, 0)
        if back:
            tail = Tails + ((place - 1) * (WIDTH - 1) + back - 1) * CHANNELS
            tl.store(tail + channel, given, (place > 0) & wide)
    total *= tl.sigmoid(total)
    if head < 2 * KEY_HEADS:  # Queries and keys have unit length.
        scale = tl.where(head < KEY_HEADS, KEY**-0.5, 1.0)
        total *= (scale * tl.rsqrt(tl.sum(total * total, 1) + 1e-6))[:, None]
    tl.store(Convolved + entry[:, None] * CHANNELS + channel, total, is_entry[:, None] & wide)


@triton.jit
def _line(source: tensor, Rows: tensor, stride: tensor, History: tensor, LINE: constexpr) -> tensor:
    return tl.where(source > 0, Rows + (source - 1) * stride, History + (-1 - source) * LINE)


@triton.jit
def _queries_and_keys(
    Convolved: tensor, entry: tensor, live: tensor, key_head: tensor, CHANNELS: constexpr,
    KEY_HEADS: constexpr, KEY: constexpr, KEY_PAD: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    at = tl.arange(0, KEY_PAD)[None, :]
    query = Convolved + entry[:, None] * CHANNELS + key_head * KEY + at
    mask = live[:, None] & (at < KEY)
    return tl.load(query, mask, 0), tl.load(query + KEY_HEADS * KEY, mask, 0)


@triton.jit
def _dot(first: tensor, second: tensor) -> tensor:
    return tl.dot(first.to(second.dtype), second, input_precision="ieee")


@triton.jit
def prepare_kernel(
    Convolved: tensor, Extra: tensor, History: tensor, Matrices: tensor, Factors: tensor,
    Rate: tensor, StepBias: tensor, Steps: tensor, Windows: tensor, Parents: tensor, stride: tensor,
    CHANNELS: constexpr, EXTRA: constexpr, KEY_HEADS: constexpr, KEY: constexpr, KEY_PAD: constexpr,
    HEADS: constexpr, WIDTH: constexpr, RUN: constexpr, HALVINGS: constexpr,
) -> None:  # fmt: skip
    step, head = tl.program_id(0), tl.program_id(1)
    start, entries = tl.load(Steps + 3 * step), tl.load(Steps + 3 * step + 1)
    if entries == 0:
        return
    row = tl.arange(0, RUN)
    i, j, live = row[:, None], row[None, :], row < entries
    source = tl.load(Windows + (start + row) * (WIDTH + 1) + WIDTH - 1, live, 0)
    extra = _line(source, Extra, stride, History + CHANNELS, CHANNELS + EXTRA) + head
    beta = tl.sigmoid(tl.load(extra, live, 0).to(tl.float32))
    pace = tl.load(extra + HEADS, live, 0).to(tl.float32) + tl.load(StepBias + head)
    softplus = tl.maximum(pace, 0) + tl.log(1 + tl.exp(-tl.abs(pace)))

    # Depth first, a row's descendants end at the first later row whose parent lies before it.
    parent = tl.load(Parents + start + row, live, -1) - start
    end = tl.min(tl.where((i > j) & (parent[:, None] < j), i, RUN), 0)
    seen = (j <= i) & (i < end[None, :])
    total = tl.sum(tl.where(seen, (tl.load(Rate + head) * softplus)[None, :], 0), 1)
    decay = tl.exp(tl.where(seen, total[:, None] - total[None, :], float("-inf")))
    place = (step * HEADS + head).to(tl.int64)
    factors, kept = Factors + place * (3 * RUN), tl.load(Steps + 3 * step + 2)
    tl.store(factors + row, tl.exp(total))
    tl.store(factors + RUN + row, tl.sum(tl.where(i == kept, decay, 0), 0))
    tl.store(factors + 2 * RUN + row, beta)

    query, key = _queries_and_keys(
        Convolved,
        start + row,
        live,
        head // (HEADS // KEY_HEADS),
        CHANNELS,
        KEY_HEADS,
        KEY,
        KEY_PAD,
    )
    matrix = Matrices + place * (2 * RUN * RUN) + i * RUN + j
    tl.store(matrix + RUN * RUN, decay * _dot(query, tl.trans(key)))

    # Inverts I + lower by halves: [[A, 0], [B, C]] has the inverse [[A', 0], [-C' B A', C']].
    # No entry exceeds 1, so float16 holds them, and with three more bits than bfloat16.
    fine: tl.constexpr = tl.float32 if key.dtype == tl.float32 else tl.float16
    lower = tl.where(i > j, beta[:, None] * decay * _dot(key, tl.trans(key)), 0).to(fine)
    inverse = tl.where(i == j, 1.0, tl.where(i ^ j == 1, -lower, 0)).to(fine)
    for level in tl.static_range(1, HALVINGS):
        corners = tl.where((i ^ j) >> level == 1, lower, 0).to(fine)
        inverse = (inverse - _dot(_dot(inverse, corners), inverse)).to(fine)
    tl.store(matrix, tl.where(i > j, inverse, 0))


@triton.jit
def scan_kernel(
    Convolved: tensor, Matrices: tensor, Factors: tensor, States: tensor, Scratch: tensor,
    Output: tensor, Lanes: tensor, Chains: tensor, Steps: tensor, Windows: tensor,
    CHANNELS: constexpr, KEY_HEADS: constexpr, KEY: constexpr, KEY_PAD: constexpr, HEADS: constexpr,
    VALUE: constexpr, WIDTH: constexpr, RUN: constexpr, STRIP: constexpr,
) -> None:  # fmt: skip
    """All is transposed, so that what one product gives is the next one's left side, which a
    tensor core takes straight from registers."""
    head, lane = tl.program_id(1), tl.program_id(2)
    row, key_at = tl.arange(0, RUN), tl.arange(0, KEY_PAD)[None, :]
    value_at = (tl.program_id(0) * STRIP + tl.arange(0, STRIP))[:, None]
    strip, in_strip = (head * KEY + key_at) * VALUE + value_at, (key_at < KEY) & (value_at < VALUE)
    size: tl.constexpr = HEADS * KEY * VALUE

    for chain in range(tl.load(Lanes + lane), tl.load(Lanes + lane + 1)):
        links = Chains + 5 * chain
        stored, scratch = tl.load(links).to(tl.int64), tl.load(links + 1).to(tl.int64)
        source = tl.where(stored > 0, States + (stored - 1) * size, Scratch + (scratch - 1) * size)
        state = tl.load(source + strip, in_strip & (stored + scratch > 0), 0)
        for step in range(tl.load(links + 3), tl.load(links + 4)):
            entry, live = tl.load(Steps + 3 * step) + row, row < tl.load(Steps + 3 * step + 1)
            query, key = _queries_and_keys(
                Convolved, entry, live, head // (HEADS // KEY_HEADS), CHANNELS, KEY_HEADS, KEY,
                KEY_PAD,
            )  # fmt: skip
            values = Convolved + entry[None, :] * CHANNELS + (2 * KEY_HEADS * KEY + head * VALUE)
            value = tl.load(values + value_at, live[None, :] & (value_at < VALUE), 0)
            place = (step * HEADS + head).to(tl.int64)
            matrix = Matrices + place * (2 * RUN * RUN) + row[:, None] * RUN + row[None, :]
            factors = Factors + place * (3 * RUN)
            carried = tl.load(factors + row)[None, :]

            written = value - carried * _dot(state, tl.trans(key))
            written *= tl.load(factors + 2 * RUN + row)[None, :]
            # An entry's own term is the largest, so it is spared the product's half precision.
            written += _dot(written, tl.trans(tl.load(matrix)))
            output = carried * _dot(state, tl.trans(query))
            output += _dot(written, tl.trans(tl.load(matrix + RUN * RUN)))
            at = tl.load(Windows + entry * (WIDTH + 1) + WIDTH - 1, live, 0)[None, :]
            outputs = Output + ((at - 1) * HEADS + head) * VALUE + value_at
            tl.store(outputs, output, (at > 0) & (value_at < VALUE))

            state *= tl.load(factors + tl.load(Steps + 3 * step + 2))
            state += _dot(written * tl.load(factors + RUN + row)[None, :], key)
        target = tl.load(links + 2).to(tl.int64)
        tl.store(Scratch + (target - 1) * size + strip, state, in_strip & (target > 0))
        tl.debug_barrier()  # Other threads of this program may read it for the next chain.


@triton.jit
def record_kernel(
    Inputs: tensor, Extra: tensor, Journal: tensor, Records: tensor, stride: tensor,
    extra_stride: tensor, CHANNELS: constexpr, EXTRA: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row = tl.load(Records + 2 * tl.program_id(0)) - 1
    if row < 0:
        return
    line = Journal + tl.load(Records + 2 * tl.program_id(0) + 1) * (CHANNELS + EXTRA)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(line + at, tl.load(Inputs + row * stride + at, at < CHANNELS), at < CHANNELS)
    tl.store(line + CHANNELS + at, tl.load(Extra + row * extra_stride + at, at < EXTRA), at < EXTRA)


@triton.jit
def save_kernel(
    Scratch: tensor, Tails: tensor, States: tensor, History: tensor, CachedWork: tensor,
    CHANNELS: constexpr, EXTRA: constexpr, STATE: constexpr, TAIL: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    scratch = tl.program_id(0).to(tl.int64)
    place = tl.load(CachedWork + scratch).to(tl.int64) - 1
    if place < 0:
        return
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    state = tl.load(Scratch + scratch * STATE + at, at < STATE)
    tl.store(States + place * STATE + at, state, at < STATE)
    in_tail = at < TAIL * CHANNELS
    tail = tl.load(Tails + scratch * (TAIL * CHANNELS) + at, in_tail)
    tl.store(
        History + place * TAIL * (CHANNELS + EXTRA) + at // CHANNELS * EXTRA + at, tail, in_tail
    )
