"""bfloat16 against float32, and two more families against the portable path."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.bench.peers import Scorer
from tests.bench.questions import asked
from tests.bench.workloads import WORKLOADS, floor, header, in_turns, lead, p50, row
from tests.support import tiny_models
from tests.support.server import Server

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
CONTEXT = "--max-model-len=2048"


def bfloat16(questions):
    with Server(LARGER, CONTEXT, "--dtype=bfloat16") as half, Server(LARGER, CONTEXT) as exact:
        contestants = [Scorer(each.url) for each in (half, exact)]
        if torch.cpu._is_avx512_bf16_supported():
            header("p50 ms", "bfloat16", "float32", "Lead (target)")
            for name, rounds, target in (("labels", 12, 1.7), ("document", 4, 1.8)):
                seconds, _ = in_turns(contestants, WORKLOADS[name].request, rounds)
                row(name, *map(p50, seconds), lead(*seconds[::-1], target))
        else:
            print("\nThis processor has no bfloat16 instructions, so that speed is not measured.")
        bodies = [{"prompt": asked(each), "candidates": each["choices"]} for each in questions[:60]]
        found, right = (np.array([*map(each, bodies)]) for each in contestants)
    gaps, same = np.abs(found - right), (found.argmax(1) == right.argmax(1)).sum()
    header("bfloat16's mean gap (target: 0.08)", "Largest", f"Same choice, of {len(right)}")
    row(f"{gaps.mean():.3f}", f"{gaps.max():.2f}", same)


def other_families():
    header("labels", "Floor", "Tree pass: tokens, p50 ms", "Portable path", "Lead (target)", "Gap")
    with tempfile.TemporaryDirectory() as folder:
        hybrid = tiny_models.tiny_hybrid(Path(folder))
        for name, model, target in (
            ("granite-4.0-350m", GRANITE, 8),
            ("A tiny Qwen3.5", hybrid, 1),
        ):
            with Server(model, CONTEXT) as tree, Server(model, CONTEXT, "--no-tree-pass") as plain:
                both = [Scorer(each.url) for each in (tree, plain)]
                seconds, answers = in_turns(both, WORKLOADS["labels"].request, 3)
            costs = (
                f"{each.reply['usage']['computed_tokens']:,}, {p50(spent)}"
                for each, spent in zip(both, seconds, strict=True)
            )
            gap = np.abs(np.subtract(*answers)).max()
            row(name, floor(both[0].reply), *costs, lead(*seconds[::-1], target), f"{gap:.1e}")
