"""The methods that scorer adds to vLLM's worker. vLLM imports this in the worker's process."""

import gc
from typing import Any

import msgspec
import torch

from scorer.engine.tree.messages import Pass
from scorer.engine.vllm.worker.convolution_fix import fix_one_token_convolution
from scorer.engine.vllm.worker.heap import tune_heap
from scorer.engine.vllm.worker.runner import TreeRunner
from scorer.engine.vllm.worker.sampler_fix import fix_sampler
from scorer.lifeline import exit_with_owner

# At import, because that is the only moment of ours before the weights are loaded.
exit_with_owner()

_PASS = msgspec.msgpack.Decoder(Pass)


class ScorerWorker:
    model_runner: Any
    vllm_config: Any
    device: Any
    _tree: TreeRunner | None

    def prepare_for_scoring(self) -> None:
        fix_sampler(self.model_runner)
        if self.device.type == "cpu":
            tune_heap()
            fix_one_token_convolution()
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
