"""The defaults for a GPU, and the checks before it starts. NVML is scripted."""

import os
import sysconfig
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from scorer.engine.vllm.gpu_defaults import DEFAULT_MODELS, Shape, fits, model_for_gpu, plan_memory
from scorer.errors import ScorerError
from scorer.settings import Settings
from tests.support import tiny_models

GIB, CONTEXT = 2**30, 32768
BLOCK_TOKENS = 528


@pytest.mark.parametrize(
    ("card", "used", "size"),
    [
        (8, 0.4, "2B"),
        (8, 1.5, "0.8B"),  # It also drives a desktop.
        (12, 0.4, "2B"),
        (16, 0.4, "4B"),
        (24, 0.5, "4B"),
        (80, 1.0, "4B"),
    ],
)
def test_the_default_fits_the_card(card, used, size):
    free = int((card - used) * GIB)
    name = model_for_gpu(free, CONTEXT)
    assert name == f"Qwen/Qwen3.5-{size}"
    shape = DEFAULT_MODELS[name]
    assert fits(free, shape.with_tower(), CONTEXT) == (card > 8)
    shape = shape.with_tower() if card > 8 else shape
    plan = plan_memory(free, shape)
    assert plan.vllm_bytes + plan.tree_bytes + plan.reserved_bytes + GIB // 2 <= free
    assert plan.reserved_bytes > 2 * min(plan.pass_tokens, 1024) * 248_320 * 4
    assert plan.tree_bytes > 4 * shape.state + CONTEXT * shape.token
    blocks = (plan.vllm_bytes - shape.weights - GIB) // (BLOCK_TOKENS * shape.token)
    assert blocks > CONTEXT / BLOCK_TOKENS and 8 <= plan.max_num_seqs <= min(blocks, 256)


def test_a_card_that_is_too_full_is_told_so():
    with pytest.raises(ScorerError, match=r"3\.0 GiB free.*ENGINE=cpu"):
        model_for_gpu(3 * GIB, CONTEXT)


def test_other_models_get_safe_numbers():
    assert plan_memory(23 * GIB, Shape(128_000, is_hybrid=False)).max_num_seqs == 256
    assert (
        plan_memory(23 * GIB, Shape(128_000, is_hybrid=True)).max_num_seqs < CONTEXT / BLOCK_TOKENS
    )
    assert plan_memory(23 * GIB, Shape(128_000, False), tree_pass=False).tree_bytes == 0


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Two 16 GB cards, the second half full, with CUDA 13's driver, a compiler and no nvcc."""
    import torch

    from scorer.engine.vllm import engine_args, nvidia

    cards = [SimpleNamespace(free=free * GIB, total=16 * GIB) for free in (15.5, 8)]
    nvml = Mock(NVMLError=OSError, nvmlDeviceGetHandleByIndex=int)
    nvml.nvmlDeviceGetCount.return_value = 2
    nvml.nvmlDeviceGetMemoryInfo = cards.__getitem__
    nvml.nvmlSystemGetCudaDriverVersion.return_value = 13000
    platform = Mock(device_type="cuda", is_cpu=lambda: False, device_id_to_physical_device_id=int)
    monkeypatch.setattr(nvidia, "import_pynvml", lambda: nvml)
    monkeypatch.setattr(nvidia, "shutil", Mock(which={"gcc": "gcc"}.get))
    monkeypatch.setattr(engine_args, "has_flashinfer", lambda: False)
    (tmp_path / "Python.h").touch()
    monkeypatch.setattr(nvidia, "sysconfig", Mock(wraps=sysconfig, get_path=lambda _: tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(os, "environ", {**os.environ, "CC": "gcc", "CUDA_VISIBLE_DEVICES": ""})
    for module in (engine_args, nvidia):
        monkeypatch.setattr(module, "current_platform", platform)
    return SimpleNamespace(engine_args=engine_args, nvidia=nvidia, nvml=nvml)


@pytest.mark.sweep
def test_what_is_missing_is_named_before_any_download(gpu, monkeypatch, tmp_path):
    assert gpu.engine_args.default_model(Settings()) == "Qwen/Qwen3.5-4B"
    gpu.nvml.nvmlSystemGetCudaDriverVersion.return_value = 12080
    monkeypatch.setattr(gpu.nvidia.shutil, "which", lambda name: None)
    (tmp_path / "Python.h").unlink()
    with pytest.raises(ScorerError) as refusal:
        gpu.engine_args.default_model(Settings("any/model"))
    remedies = ("580", "install gcc", f"python{sysconfig.get_python_version()}-dev")
    assert all(remedy in refusal.value.message for remedy in remedies)


@pytest.mark.sweep
def test_vllm_is_given_the_plan(gpu, tmp_path):
    def arguments(*flags, **settings):
        return gpu.engine_args.engine_arguments(model, Settings(vllm_args=flags, **settings))

    model = str(tiny_models.tiny_hybrid(tmp_path))
    args = arguments()
    assert (args.max_num_seqs, args.max_num_batched_tokens) == (32, 512)
    assert (args.gdn_prefill_backend, args.attention_backend) == ("triton", "TRITON_ATTN")
    assert 0.75 < args.gpu_memory_utilization < 0.85
    assert arguments("--tensor-parallel-size=2").gpu_memory_utilization < 0.5
    assert arguments("--max-num-seqs=7").max_num_seqs == 7
    with pytest.raises(ScorerError, match="hybrid model in float32"):
        arguments(dtype="float32")
