"""The methods that scorer adds to vLLM's worker. vLLM imports this in the worker's process."""

import gc
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import torch

from scorer.engine.tree.messages import Pass
from scorer.engine.vllm.worker.cpu_fixes import fix_one_token_convolution, fix_rotation_by_head
from scorer.engine.vllm.worker.four_bit_fix import unpack_where_no_kernel
from scorer.engine.vllm.worker.heap import tune_heap
from scorer.engine.vllm.worker.sampler_fix import fix_sampler
from scorer.lifeline import exit_with_owner

if TYPE_CHECKING:
    from scorer.engine.vllm.worker.runner import TreeRunner
    from scorer.engine.vllm.worker.sight import Sight

# At import, because that is the only moment of ours before the weights are loaded.
exit_with_owner()
with suppress(ImportError):  # Only quantised models need it.
    unpack_where_no_kernel()

_PASS = msgspec.msgpack.Decoder(Pass)


class ScorerWorker:
    model_runner: Any
    vllm_config: Any
    device: Any
    _tree: "TreeRunner"
    _sight: "Sight"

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

    def open_tree_pass(self, wanted_slots: int, reserved_bytes: int) -> bytes:
        # Only now, so that a vLLM whose internals have moved costs the tree pass and no more.
        from scorer.engine.vllm.worker.runner import TreeRunner
        from scorer.engine.vllm.worker.sight import Sight

        # What vLLM has profiled for its own steps on a GPU is free just now, but is not spare.
        reserved_bytes += getattr(self, "peak_activation_memory", 0)
        model = self.model_runner.get_model()
        self._tree = TreeRunner(model, self.vllm_config, self.device, wanted_slots, reserved_bytes)
        self._sight = Sight(self._tree)
        return msgspec.msgpack.encode(self._tree.opened)

    def close_tree_pass(self) -> None:
        for name in ("_tree", "_sight"):
            vars(self).pop(name, None)
        gc.collect()
        if self.device.type != "cpu":
            torch.accelerator.empty_cache()

    def run_tree_pass(self, encoded: bytes) -> bytes:
        return msgspec.msgpack.encode(self._tree.run(_PASS.decode(encoded)))

    def see_through_attention(self, encoded: bytes, window: int | None) -> bytes:
        return msgspec.msgpack.encode(self._sight.through_attention(_PASS.decode(encoded), window))

    def see_through_recurrence(self, encoded: bytes) -> bytes:
        return msgspec.msgpack.encode(self._sight.through_recurrence(_PASS.decode(encoded)))
