"""Runs models of the real shapes on torch's `meta` device, which computes nothing. That shows what
a pass would launch, and gives each Triton launch the arguments to compile it for a card."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from scorer.engine.forward import kernel_check, runner
from scorer.engine.forward.attention import Weighting
from scorer.engine.forward.kernels import gated_delta
from scorer.engine.forward.kernels.attention import AttentionKernel
from scorer.engine.forward.layers import AttentionLayer
from scorer.engine.forward.upload import Uploader
from scorer.engine.tree.messages import Opening, Stores
from scorer.engine.tree.self_test import scheduled
from tests.gpu.models import TransformersModel, random_model
from tests.gpu.workloads import MANY_LABELS, TWENTY, TWO_LABELS

MOST_LAUNCHES = {"Qwen3.5-4B": 600, "Qwen3-4B": 450}
SHARED_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # What each allows one program.
FREE = {"empty", "empty_like", "new_empty", "_unsafe_view", "lift_fresh"}


class Launches(TorchDispatchMode):
    """Counts torch's operations that do work on the device, and keeps Triton's."""

    def __init__(self):
        super().__init__()
        self.count, self.uploads, self.kernels = 0, 0, []

    def __torch_dispatch__(self, operation, types, given=(), named=None):
        name, named = operation.overloadpacket.__name__, named or {}
        if name != "rms_norm":  # One kernel on a card. Here, `reshape` shows whether it copies.
            with self:
                if (result := operation.decompose(*given, **named)) is not NotImplemented:
                    return result
        if name == "_to_copy" and named.get("device") == torch.device("cpu"):
            result = torch.zeros(given[0].shape, dtype=given[0].dtype)  # Meta holds no values.
        else:
            result = operation(*given, **named)
        self.uploads += name == "_to_copy" and given[0].is_cpu and result.is_meta
        self.count += not operation.is_view and name not in FREE
        return result


@contextmanager
def recording():
    launches = Launches()

    def run(kernel, *given, grid, warmup, **named):
        launches.count += 1
        launches.kernels.append((kernel, given, named))

    with patch.object(triton.JITFunction, "run", run), launches:
        yield launches


def passes_launched(name, dtype, tuned=True):
    """The launches of each workload's one pass."""
    model = TransformersModel(random_model(name, "meta", dtype))
    with (
        patch.multiple(runner, _has_triton=lambda _: True, _budget=lambda *_: 2**33),
        patch.object(kernel_check, "sample_passes", lambda *_: []),
    ):
        tree = runner.TreeRunner(model, Opening(8192, 2048, tuned=tuned))
    found = {}
    for workload in (TWO_LABELS, MANY_LABELS, TWENTY):
        (batch,) = scheduled([workload.queries(0)], tree.stores, 2048)
        with recording() as found[workload.name]:
            tree.run(batch)
    return found


def check_counts(quick):
    for name, most in MOST_LAUNCHES.items():
        found = passes_launched(name, torch.bfloat16)
        plain = {} if quick else passes_launched(name, torch.bfloat16, tuned=False)
        least = found[TWO_LABELS.name].count
        for workload, launches in found.items():
            line = f"{name}, {workload}: {launches.count} launches (at most {most})"
            line += f", {launches.uploads} upload"
            line += f"; in plain torch {plain[workload].count:,}" if plain else ""
            yield line, launches.count <= min(most, 1.1 * least) and launches.uploads == 1


def attention_variants():
    """Shapes and options of the other families: heads, key heads, sizes, window and weighting."""
    each = torch.zeros(16, device="meta")
    for dtype, *shape in (
        (torch.bfloat16, 9, 3, 64, 64, None, Weighting(1.0)),  # SmolLM2
        (torch.float32, 9, 3, 64, 64, None, Weighting(1.0)),
        (torch.float32, 32, 8, 128, 128, None, Weighting(1.0)),
        (torch.float16, 32, 32, 96, 96, 2047, Weighting(1.0)),  # Phi-3
        (torch.bfloat16, 8, 4, 256, 256, 4096, Weighting(1.0, cap=50.0)),  # Gemma 2
        (torch.bfloat16, 16, 16, 128, 128, None, Weighting(1.0, slopes=each)),  # BLOOM
        (torch.bfloat16, 16, 2, 64, 64, 128, Weighting(1.0, sinks=each)),  # gpt-oss
        (torch.bfloat16, 16, 1, 192, 128, None, Weighting(1.0)),
    ):
        layer, like = AttentionLayer(*shape), torch.zeros(0, dtype=dtype, device="meta")
        layer.allocate(Stores(8192), like)
        kernel = AttentionKernel([layer], dtype)
        (batch,) = scheduled([TWO_LABELS.queries(0)], Stores(8192), 2048)
        heads, kv_heads, key, value = shape[:4]
        given = [like.new_empty(100, n) for n in (heads * key, kv_heads * key, kv_heads * value)]
        with recording() as launches:
            kernel(layer, Uploader(like.device)(kernel.tables(batch)), *given)
        yield from launches.kernels


def compiled(launches, arch):
    """Each distinct kernel that these launches would compile on such a card."""
    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{arch}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    with patch.object(driver, "_active", card):
        made = [kernel.warmup(*given, grid=(1,), **named) for kernel, given, named in launches]
    return {each.hash: each for each in made}.values()


def registers_and_spills(kernel):
    ptx = kernel.asm["ptx"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        target = re.search(r"\.target (\w+)", ptx)[1]
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"-arch={target}", "kernel.ptx"]
        said = subprocess.run(
            command, cwd=folder, text=True, capture_output=True, check=True
        ).stderr
    return [int(re.search(each, said)[1]) for each in (r"Used (\d+) reg", r"(\d+) bytes spill st")]


def check_compilation(quick):
    for arch in [89] if quick else SHARED_BYTES:
        with patch.object(gated_delta, "_is_hopper", return_value=arch == 90):
            launches = [
                launch
                for name in list(MOST_LAUNCHES)[: 1 if quick else None]
                for launch in passes_launched(name, torch.bfloat16)[TWO_LABELS.name].kernels
            ]
        launches += [] if quick else attention_variants()
        found = {}
        for kernel in compiled(launches, arch):
            costs = *registers_and_spills(kernel), kernel.metadata.shared
            found.setdefault(kernel.name, []).append(costs)
        for name, variants in found.items():
            registers, spilled, shared = map(max, zip(*variants, strict=True))
            line = f"sm_{arch} {name}, {len(variants)} variants: up to {registers} registers, "
            line += f"{spilled} bytes spilled, {shared / 1024:.0f} KiB shared"
            yield line, not spilled and shared <= SHARED_BYTES[arch]
