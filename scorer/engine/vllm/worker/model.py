"""vLLM's loaded model, as the tree pass needs it."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.models.interfaces import supports_multimodal

from scorer.engine.forward.head import likeliest
from scorer.engine.forward.model import Fusion, MethodPatch, patch_methods
from scorer.engine.tree.messages import Pass
from scorer.engine.vllm.worker.cpu_forwards import quicker_forwards
from scorer.engine.vllm.worker.embeddings import ImageEmbeddings
from scorer.engine.vllm.worker.llama_layer import LlamaLayer
from scorer.engine.vllm.worker.mixers import NoMetadata, find_mixers

_LIKELIEST_REDONE = 16
_REDONE_AT_ONCE = 1024


class VllmModel:
    def __init__(self, model: Any, config: Any, device: Any) -> None:
        self._model, self._config = model, config
        shape = config.model_config
        self.like = torch.zeros(0, dtype=shape.dtype, device=device)
        self.vocab_size: int = shape.get_vocab_size()
        self.max_tokens: int = shape.max_model_len
        self.mixers = find_mixers(config)
        self.images = ImageEmbeddings(model, config, device)
        # A vision tower has layers and norms too.
        self._language = model = model.get_language_model() if supports_multimodal(model) else model
        depth = shape.get_total_num_hidden_layers()
        lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        self.decoder: list[Any] = next((list(each) for each in lists if len(each) == depth), [])
        self._quicker = quicker_forwards(model) if self.like.is_cpu else {}
        self._llama_layers = {
            depth: LlamaLayer(layer)
            for depth, layer in enumerate(self.decoder[:-1])
            if LlamaLayer.fits(layer)
        }
        # A CPU's half-precision products give half-precision results.
        is_rough = self.like.is_cpu and shape.dtype != torch.float32
        processors = (each for each in self._model.modules() if type(each) is LogitsProcessor)
        self._rough = [each for each in processors if is_rough and each.head_dtype == torch.float32]

    def forward(self, tokens: Any, positions: Any, batch: Pass) -> Any:
        if self._config.model_config.uses_mrope:  # In a text, the three axes agree.
            positions = positions.repeat(3, 1)
        for own in batch.axes:
            positions[:, own.start : own.start + len(own.axes[0])] = positions.new_tensor(own.axes)
        rows = len(tokens)
        with (
            set_forward_context(NoMetadata(), self._config, num_tokens=rows, skip_compiled=True),
            self.images.merged(tokens, batch) if batch.images else nullcontext() as merged,
        ):
            return self._model(
                input_ids=None if batch.images else tokens,
                positions=positions,
                intermediate_tensors=None,
                inputs_embeds=merged,
            )

    def logits(self, hidden: Any, rows: Any, ids: Any, most: int) -> Any:
        head = refined_head(self.vocab_size, rows, ids, most)
        with patch_methods([(each, "_apply_head", head) for each in self._rough]):
            return self._model.compute_logits(hidden)

    def fusions(self) -> list[Fusion]:
        from scorer.engine.vllm.worker.fusions import find_fusions  # It imports Triton.

        return find_fusions(self._language)

    def cpu_patches(self, read_layers: Collection[int | None]) -> list[MethodPatch]:
        forwards = dict(self._quicker)
        for depth, layer in self._llama_layers.items():
            if depth not in read_layers:
                forwards[self.decoder[depth]] = layer.forward
        return [(module, "forward", forward) for module, forward in forwards.items()]


def refined_head(vocab_size: int, rows: Any, ids: Any, most: int) -> Any:
    """For float32 logits, vLLM would convert all the head's weights in every call. Only those
    that are asked for and those that hold the mass need it, so only they are done again."""

    def apply_head(head: Any, states: Any, bias: Any) -> Any:
        logits = head.quant_method.apply(head, states, bias=bias).float()
        logits[:, vocab_size:] = -torch.inf  # Padding, whose zeros may beat every token.
        likely = likeliest(logits, min(most + _LIKELIEST_REDONE, vocab_size))[1]
        likely_rows = torch.arange(len(likely)).repeat_interleave(likely.shape[1])
        places = torch.stack((torch.cat((rows, likely_rows)), torch.cat((ids, likely.ravel()))))
        for at, tokens in places.split(_REDONE_AT_ONCE, dim=1):
            exact = torch.linalg.vecdot(head.weight[tokens].float(), states[at].float())
            logits[at, tokens] = exact if bias is None else exact + bias[tokens]
        return logits

    return apply_head
