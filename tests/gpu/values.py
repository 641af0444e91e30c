"""Each kernel against float64, on the passes that the real scheduler makes of seeded traffic.

The references know nothing of passes, stores or trees: they take one text from its start.
"""

import random
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import torch
from torch.nn.functional import gelu, normalize, silu, softplus

from scorer.engine.forward.attention import Weighting
from scorer.engine.forward.kernels import pointwise
from scorer.engine.forward.kernels.attention import AttentionKernel
from scorer.engine.forward.kernels.gated_delta import GatedDeltaKernel
from scorer.engine.forward.layers import AttentionLayer, GatedDelta
from scorer.engine.forward.upload import Uploader
from scorer.engine.interface import Query
from scorer.engine.tree.messages import Stores
from scorer.engine.tree.self_test import scheduled
from scorer.engine.trie import Trie
from tests.gpu.interpreter import shuffled_programs

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The largest error allowed, where values are about 1: four steps of a half precision.
BOUNDS = {torch.float32: 1e-5, torch.float16: 2**-8, torch.bfloat16: 2**-5}
WORDS = 12


def traffic(seed, has_states):
    """Prompts that share starts, tries of any shape, and passes small enough to cut them. Also
    what each row's text is, as the slots that it sees tell."""
    draw = random.Random(seed)

    def text(most):
        return draw.choices(range(WORDS), k=draw.randint(1, most))

    contexts, rounds = [text(100)], []
    for _ in range(3):
        rounds.append([])
        for _ in range(draw.randint(1, 3)):
            start = draw.choice(contexts)
            contexts.append(start[: draw.choice((0, len(start), draw.randint(0, 99)))] + text(20))
            paths = [[token % 3 for token in text(5)] for _ in range(draw.choice((1, 3, 40)))]
            rounds[-1].append(Query(contexts[-1], Trie(map(tuple, paths))))
    stores = (
        Stores(1000, draw.choice((4, 9)), draw.choice((0, 40, 200))) if has_states else Stores(1000)
    )
    texts, passes = {}, []
    for batch in scheduled(rounds, stores, draw.choice((24, 70, 200))):
        tokens, rows = iter(batch.tokens), []
        for span in batch.spans:
            for entry in span.own:
                above = [span.local[e] for e in range(entry) if span.ends[e] > entry]
                parent = [None, *span.prefix_slots[-1:], *above][-1]
                texts[span.local[entry]] = (*texts.get(parent, ()), next(tokens))
                rows.append(texts[span.local[entry]])
        passes.append((batch, rows))
    return stores, passes


def largest_error(kernel_type, layer, sizes, table, reference, seed):
    """`table` has each token's inputs. A text's are those of its last two tokens, added."""
    like = table.new_zeros(0, device=DEVICE)
    stores, passes = traffic(seed, layer.costs(like.dtype).states > 0)
    layer.allocate(stores, like)
    kernel, upload, errors = kernel_type([layer], like.dtype), Uploader(DEVICE), []

    def inputs(text):
        return table[text[-1]] + table[WORDS + text[-2:][0]]

    expect = reference(lambda text: inputs(text).double().split(sizes))
    with shuffled_programs(seed) if seed % 2 and like.is_cpu else nullcontext():
        for batch, rows in passes:
            given = torch.stack([inputs(text) for text in rows]).to(DEVICE).split(sizes, dim=1)
            got = kernel(layer, upload(kernel.tables(batch)), *given).cpu().double().flatten(1)
            errors.append(
                (got - torch.stack([expect(text).flatten() for text in rows])).abs().max()
            )
    return float(torch.stack(errors).max())


def attention_error(seed, dtype, shape=None):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    heads, kv_heads, key, value = shape or draw.choice(
        ((2, 2, 16, 16), (6, 2, 32, 32), (4, 1, 24, 40), (2, 1, 80, 16))
    )
    # The seed's bits, after the one that shuffles, choose the variant.
    window = draw.choice((3, 17, 70)) if seed & 2 else None
    cap = draw.choice((2.0, 50.0)) if seed & 4 else None
    slopes = torch.rand(heads) / 4 if seed & 8 else None
    sinks = 3 * torch.randn(heads) if seed & 16 else None
    scale = 2 * key**-0.5

    def reference(inputs):
        inputs = cache(inputs)

        def expect(text):
            seen = [inputs(text[: n + 1]) for n in range(len(text))][-(window or 0) :]
            keys, values = (
                torch.stack([each[part] for each in seen])
                .view(len(seen), kv_heads, -1)
                .repeat_interleave(heads // kv_heads, 1)
                for part in (1, 2)
            )
            scores = torch.einsum("hd,thd->ht", seen[-1][0].view(heads, -1), keys) * scale
            scores = cap * torch.tanh(scores / cap) if cap else scores
            if slopes is not None:
                scores += slopes.double()[:, None] * torch.arange(1 - len(seen), 1)
            if sinks is not None:
                scores = torch.cat((scores, sinks[:, None]), dim=1)
            return torch.einsum("ht,thd->hd", scores.softmax(-1)[:, : len(seen)], values)

        return expect

    weighting = Weighting(scale, cap, *(e if e is None else e.to(DEVICE) for e in (slopes, sinks)))
    layer = AttentionLayer(heads, kv_heads, key, value, window, weighting)
    sizes = [heads * key, kv_heads * key, kv_heads * value]
    table = (0.7 * torch.randn(2 * WORDS, sum(sizes))).to(dtype)
    return largest_error(AttentionKernel, layer, sizes, table, reference, seed)


def gated_delta_error(seed, dtype, shape=None):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    key_heads, heads, key, value = shape or draw.choice(((1, 2, 16, 16), (1, 1, 24, 20)))
    channels, width = 2 * key_heads * key + heads * value, draw.choice((2, 4))
    weight, bias = torch.randn(width, channels) * width**-0.5, 0.3 * torch.randn(channels)
    rate, step_bias = -4 * torch.rand(heads), -6 * torch.rand(heads)
    layer = GatedDelta(weight, bias, key_heads, heads, key, value, rate, step_bias)
    moved = {
        name: getattr(layer, name).to(DEVICE) for name in ("weight", "bias", "rate", "step_bias")
    }

    def reference(inputs):
        @cache
        def after(text):
            """The output for the text's last token, and the state."""
            state = after(text[:-1])[1] if text[:-1] else torch.zeros(heads, key, value).double()
            backs = range(min(width, len(text)))
            mixed = silu(
                bias + sum(weight[-1 - n] * inputs(text[: len(text) - n])[0] for n in backs)
            )
            q, k = normalize_heads(mixed[: 2 * key_heads * key].view(2, key_heads, key))
            v, (beta, step) = mixed[-heads * value :].view(heads, 1, -1), inputs(text)[1].chunk(2)
            state = state * (rate * softplus(step + step_bias)).exp()[:, None, None]
            state = state + k.mT @ (beta.sigmoid()[:, None, None] * (v - k @ state))
            return q @ state * key**-0.5, state

        return lambda text: after(text)[0]

    def normalize_heads(both):
        unit = both / (both.square().sum(-1, keepdim=True) + 1e-6).sqrt()
        return unit.repeat_interleave(heads // key_heads, 1)[:, :, None]

    table, sizes = torch.randn(2 * WORDS, channels + 2 * heads).to(dtype), [channels, 2 * heads]
    error = largest_error(GatedDeltaKernel, replace(layer, **moved), sizes, table, reference, seed)
    return error * key**0.5  # As if queries had unit length, which makes the outputs about 1.


def pointwise_error(seed, dtype, shape=None):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rows, (heads, size) = draw.randint(1, 9), shape or (draw.randint(1, 5), draw.choice((24, 64)))
    # Parts of wider rows, as a projection's are.
    x, y, _ = torch.randn(rows, heads, 3 * size, device=DEVICE).to(dtype).chunk(3, dim=-1)
    weight = torch.rand(size, device=DEVICE).to(dtype)
    wide, other, scale = x.double(), y.double(), weight.double()

    def norm(values):
        return (
            normalize(values, dim=-1)
            * size**0.5
            / (1 + 0.1 / values.square().mean(-1, True)).sqrt()
        )

    fused = lambda *given, **named: pointwise.rms_norm(weight, 0.1, *given, **named)  # noqa: E731
    both = torch.cat((x, y), -1)
    pairs = [
        (fused(x), norm(wide) * scale),
        (fused(x[:, 0], offset=1.0), norm(wide[:, 0]) * (1 + scale)),
        *zip(fused(x, y), (norm(wide + other) * scale, wide + other), strict=True),
        (fused(x, gate=y), norm(wide) * scale * silu(other)),
        (fused(x, gate=y, activation="sigmoid"), norm(wide) * scale * other.sigmoid()),
        (fused(x, gate=y, gate_first=True), norm(wide * silu(other)) * scale),
        (pointwise.activate_and_multiply("silu", both), silu(wide) * other),
        (
            pointwise.activate_and_multiply("gelu_tanh", both),
            gelu(wide, approximate="tanh") * other,
        ),
    ]
    for turned, by_halves in ((size, True), (size // 4, True), (size, False), (size // 2, False)):
        angles = 6 * torch.rand(50, turned // 2, device=DEVICE)
        known = torch.cat((angles.cos(), angles.sin()), 1).to(dtype)
        positions = torch.randint(50, (rows,), device=DEVICE)
        turn = torch.complex(*known[positions, None].double().chunk(2, dim=-1))
        one, two = (
            (slice(turned // 2), slice(turned // 2, turned))
            if by_halves
            else (slice(0, turned, 2), slice(1, turned, 2))
        )
        given = x, y[:, :1]
        results = pointwise.rotate(known, size, by_halves, positions, *given)
        for got, expected in zip(results, (each.double() for each in given), strict=True):
            points = torch.complex(expected[..., one], expected[..., two]) * turn
            expected[..., one], expected[..., two] = points.real, points.imag
            pairs.append((got, expected))
    return float(
        torch.stack([((a - b).abs() / b.abs().clamp(min=1)).max() for a, b in pairs]).max()
    )


# With the seeds of the quick check, and the shapes of Qwen3.5-4B and Qwen3-4B.
KERNELS = {
    "attention": (attention_error, (1, 30), [(16, 4, 256, 256), (32, 8, 128, 128)]),
    "gated delta": (gated_delta_error, (1,), [(16, 32, 128, 128)]),
    "norms, activations, rotation": (pointwise_error, (0,), [(1, 2560), (16, 256), (32, 128)]),
}


def check(quick):
    """Yields a line, and whether it passed. Odd seeds shuffle the interpreter's programs."""
    for name, (error_of, few, real) in KERNELS.items():
        for dtype in BOUNDS:
            seeds = few if quick else range(32) if dtype == torch.float32 else (0, 1, 15, 19)
            cases = [(seed, dtype) for seed in seeds]
            if DEVICE.type == "cuda" and not quick:
                cases += [(seed, dtype, shape) for shape in real for seed in (0, 1)]
            error = float(torch.tensor([error_of(*case) for case in cases]).max())
            kind = str(dtype).removeprefix("torch.")
            line = f"{name}, {kind}, {len(cases)} cases: {error:.1e} (at most {BOUNDS[dtype]:.1e})"
            yield line, error <= BOUNDS[dtype]
