"""What a GPU runs, as far as a CPU can show it: Triton's interpreter stands in for the card."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from scorer.engine.interface import Query
from scorer.engine.trie import Trie
from tests.support import families
from tests.support.forks import run_forked

INTERPRETED = "from tests.gpu.interpreter import interpret; interpret()\n"
BROKEN_ATTENTION = """
from scorer.engine.forward.kernels.attention import AttentionKernel as Kernel
own = Kernel.__call__
Kernel.__call__ = lambda *given: own(*given[:3], 2 * given[3], *given[4:])
"""

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize(
    "part", ["models", "values --quick", "launches --quick", "compilation --quick"]
)
def test_each_part_of_make_gpu_check(part):
    checking = [sys.executable, "-m", "tests.gpu.check", "--only", *part.split()]
    done = subprocess.run(checking, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("ok"), done.stdout + done.stderr[-3000:]


def scorer_check(family, folder, *flags, prelude=""):
    model = families.build(family, folder)[0]
    flags += "--kv-cache-memory-bytes=200000000", "--max-model-len=128", "--pass-tokens=64"
    done = run_forked("scorer", "check", f"--model={model}", *flags, prelude=INTERPRETED + prelude)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done


@pytest.mark.parametrize(
    ("family", "kernels"),
    [
        ("qwen3.5", "activations, attention, gated delta, norms, rotary embedding"),
        ("gemma2", "activations, attention, norms, rotary embedding"),
    ],
)
def test_the_kernels_serve_vllms_own_layers(tmp_path, family, kernels):
    found = json.loads(scorer_check(family, tmp_path, "--json").stdout)
    assert found["rejected_kernels"] == {}
    assert found["passed"] and found["path"].endswith(f"Kernels: {kernels}")


def test_a_wrong_kernel_is_named_and_left_out(tmp_path):
    done = scorer_check("qwen2", tmp_path, prelude=BROKEN_ATTENTION)
    assert "Kernels: activations, norms" in done.stdout and "the paths agree" in done.stdout
    assert "Not using attention" in done.stdout


@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("has_graphs", [False, True])
def test_one_token_labels_always_get_cuda_graphs(is_hybrid, has_graphs):
    from scorer.engine.vllm.engine import VllmEngine

    engine = SimpleNamespace(_on_cpu=False, _tree_has_graphs=has_graphs)
    tree = SimpleNamespace(fits=lambda _: True, keeps_states=is_hybrid)
    short, long = (Query([1, 2], Trie(paths)) for paths in ([(3,), (4,)], [(3, 5), (4,)]))
    assert VllmEngine._tree_is_cheaper(engine, tree, short) == has_graphs
    assert VllmEngine._tree_is_cheaper(engine, tree, long)


@pytest.mark.parametrize(("counted", "peak"), [("1", 700), ("0", 500)])
def test_vllms_graphs_are_not_set_aside_twice(monkeypatch, counted, peak):
    from scorer.engine.vllm.worker.extension import activation_bytes

    monkeypatch.setenv("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS", counted)
    worker = SimpleNamespace(peak_activation_memory=peak, cudagraph_memory_estimate=200)
    assert activation_bytes(worker) == 500


def test_a_composite_back_end_cannot_hide_a_cap_or_sinks():
    from scorer.engine.vllm.worker.mixers import _attention

    sinks = torch.ones(4)
    parts = SimpleNamespace(scale=0.5), SimpleNamespace(scale=0.5, logits_soft_cap=50, sinks=sinks)
    module = SimpleNamespace(
        impl=SimpleNamespace(get_impl_variants=lambda: parts),
        attn_type="decoder",
        use_alibi_sqrt=False,
        num_heads=4,
        num_kv_heads=2,
        head_size=16,
        head_size_v=16,
        sliding_window=None,
    )
    weighting = _attention(module).layer.weighting
    assert (weighting.scale, weighting.cap) == (0.5, 50) and weighting.sinks is sinks
