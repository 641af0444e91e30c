"""What an NVIDIA machine has, and whether vLLM can start on it. Asked before any download."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.utils.import_utils import import_pynvml

from scorer.errors import ScorerError

_FIRST_DRIVERS = {12: 525, 13: 580}  # By CUDA's major version.


@contextmanager
def _nvml() -> Iterator[Any]:
    """Unlike torch, it does not start CUDA in this process, which has yet to fork."""
    nvml = import_pynvml()
    nvml.nvmlInit()
    try:
        yield nvml
    finally:
        nvml.nvmlShutdown()


def gpu_memory(devices: int) -> tuple[int, int] | None:
    """The free and total bytes of the fullest of the first `devices` cards, if they say."""
    with _nvml() as nvml:
        try:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            count = len(visible.split(",")) if visible else nvml.nvmlDeviceGetCount()
            ids = map(current_platform.device_id_to_physical_device_id, range(min(devices, count)))
            cards = [nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(i)) for i in ids]
        except (nvml.NVMLError, ValueError):  # MIG slices and unified memory do not answer.
            return None
    fullest = min(cards, key=lambda card: card.free)
    return int(fullest.free), int(fullest.total)


def check_machine() -> None:
    with _nvml() as nvml:
        driver_cuda = nvml.nvmlSystemGetCudaDriverVersion() // 1000
    needed = int(torch.version.cuda.partition(".")[0])
    problems = []
    if driver_cuda < needed:
        driver = f" to {_FIRST_DRIVERS[needed]} or later" if needed in _FIRST_DRIVERS else ""
        problems.append(
            f"NVIDIA's driver supports CUDA {driver_cuda}, and this vLLM needs CUDA {needed}. "
            f"Upgrade the driver{driver}."
        )
    # Triton, which has most of vLLM's kernels, builds a small C module as it starts.
    if not (shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")):
        problems.append("There is no C compiler. Install one, as with `apt install gcc`.")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        problems.append(
            f"Python.h is missing. Install it, as with `apt install python{version}-dev`."
        )
    if problems:
        raise ScorerError(
            "\n".join(
                (
                    "vLLM cannot start on this GPU.",
                    *problems,
                    "Or use the CPU: `make serve ENGINE=cpu`.",
                )
            )
        )
