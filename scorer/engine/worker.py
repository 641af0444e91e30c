"""The methods that scorer adds to vLLM's worker. vLLM imports this in the worker's process."""

import ctypes
import gc
import platform
import threading
import time
from typing import Any

import msgspec
import torch

from scorer.engine.sampler_fix import fix_sampler
from scorer.engine.tree.messages import Pass
from scorer.engine.tree.runner import TreeRunner
from scorer.lifeline import exit_with_owner

# At import, because that is the only moment of ours before the weights are loaded.
exit_with_owner()

_PASS = msgspec.msgpack.Decoder(Pass)
_TRIM_SECONDS = 20


class ScorerWorker:
    model_runner: Any
    vllm_config: Any
    device: Any
    _tree: TreeRunner | None

    def prepare_for_scoring(self) -> None:
        fix_sampler(self.model_runner)
        if self.device.type == "cpu":
            _tune_heap()
            if self.vllm_config.model_config.enforce_eager:
                torch.compiler.set_stance("force_eager")  # Or sampling would need a C++ compiler.

    def open_tree_pass(self, wanted_slots: int) -> int:
        model = self.model_runner.get_model()
        self._tree = TreeRunner(model, self.vllm_config, self.device, wanted_slots)
        return self._tree.capacity

    def close_tree_pass(self) -> None:
        self._tree = None
        gc.collect()

    def run_tree_pass(self, encoded: bytes) -> bytes:
        assert self._tree is not None
        return msgspec.msgpack.encode(self._tree.run(_PASS.decode(encoded)))


def _tune_heap() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # Otherwise glibc returns each large activation to the kernel, and faults it in again.
    trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
    for option in (trim_threshold, mmap_threshold):
        libc.mallopt(option, 2**29)
    threading.Thread(target=_return_holes, args=(libc,), name="trim", daemon=True).start()


def _return_holes(libc: ctypes.CDLL) -> None:
    """Passes of many sizes leave holes in the heap, which would stay resident."""
    while True:
        time.sleep(_TRIM_SECONDS)
        libc.malloc_trim(0)
