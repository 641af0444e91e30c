"""The methods that scorer adds to vLLM's worker. vLLM imports this in the worker's process."""

import ctypes
import gc
import platform
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import torch
from vllm import envs

from scorer.engine.tree.messages import Opening, Pass
from scorer.engine.vllm.worker.patches.cpu import (
    fix_one_token_convolution,
    fix_rotation_by_head,
    unpack_where_no_kernel,
)
from scorer.engine.vllm.worker.patches.sampler import fix_sampler
from scorer.runtime.parent_watch import exit_with_owner

if TYPE_CHECKING:
    from scorer.engine.forward.mask_check import MaskCheck
    from scorer.engine.forward.runner import TreeRunner

# At import, because that is the only moment of ours before the weights are loaded.
exit_with_owner()
with suppress(ImportError):  # Only quantised models need it.
    unpack_where_no_kernel()

_PASS = msgspec.msgpack.Decoder(Pass)
_TRIM_SECONDS = 20


def activation_bytes(worker: Any) -> int:
    """What vLLM has profiled for its own steps on a GPU is free between them, but is not spare.
    Its figure includes its CUDA graphs, though, which have taken their memory already."""
    graphs = getattr(worker, "cudagraph_memory_estimate", 0)
    counted = graphs if envs.VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS else 0
    return int(getattr(worker, "peak_activation_memory", 0) - counted)


class ScorerWorker:
    model_runner: Any
    vllm_config: Any
    device: Any
    _tree: "TreeRunner"
    _mask_check: "MaskCheck"

    def prepare_for_scoring(self) -> int:
        """Returns how many groups of layers have cache blocks of their own."""
        fix_sampler(self.model_runner)
        if self.device.type == "cpu":
            tune_heap()
            fix_one_token_convolution()
            fix_rotation_by_head()
            if self.vllm_config.model_config.enforce_eager:
                torch.compiler.set_stance("force_eager")  # Or sampling would need a C++ compiler.
        return len(self.model_runner.kv_cache_config.kv_cache_groups)

    def answer_ping(self) -> None:
        pass

    def open_tree_pass(self, encoded: bytes) -> bytes:
        # Only now, so that a vLLM whose internals have moved costs the tree pass and no more.
        from scorer.engine.forward.mask_check import MaskCheck
        from scorer.engine.forward.runner import TreeRunner
        from scorer.engine.vllm.worker.model import VllmModel

        opening = msgspec.msgpack.decode(encoded, type=Opening)
        reserved = opening.reserved_bytes + activation_bytes(self)
        model = VllmModel(self.model_runner.get_model(), self.vllm_config, self.device)
        self._tree = TreeRunner(model, msgspec.structs.replace(opening, reserved_bytes=reserved))
        self._mask_check, self._images = MaskCheck(self._tree), model.images
        return msgspec.msgpack.encode(self._tree.opened)

    def close_tree_pass(self) -> None:
        for name in ("_tree", "_mask_check"):
            vars(self).pop(name, None)
        gc.collect()
        if self.device.type != "cpu":
            torch.accelerator.empty_cache()

    def run_tree_pass(self, encoded: bytes) -> bytes:
        return msgspec.msgpack.encode(self._tree.run(_PASS.decode(encoded)))

    def keep_images(self, serials: list[int]) -> None:
        self._images.keep(serials)

    def encode_image(self, serial: int, step: bytes) -> None:
        self._images.encode(serial, step)

    def check_attention_mask(self, encoded: bytes, window: int | None) -> bytes:
        return msgspec.msgpack.encode(
            self._mask_check.through_attention(_PASS.decode(encoded), window)
        )

    def check_recurrence_mask(self, encoded: bytes) -> bytes:
        return msgspec.msgpack.encode(self._mask_check.through_recurrence(_PASS.decode(encoded)))


def tune_heap() -> None:
    """For a model on a CPU."""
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
