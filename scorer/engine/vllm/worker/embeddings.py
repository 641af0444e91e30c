"""The worker's store of encoded images, and a pass's inputs with their rows in place."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch
from vllm.forward_context import set_forward_context

from scorer.engine.tree.messages import Pass


class ImageEmbeddings:
    def __init__(self, model: Any, config: Any, device: Any) -> None:
        self._model, self._config, self._device = model, config, device
        self._rows: dict[int, Any] = {}  # By serial, and not in a GPU's memory.

    def keep(self, serials: Collection[int]) -> None:
        self._rows = {serial: self._rows[serial] for serial in serials}

    def encode(self, serial: int, step: bytes) -> None:
        """Adds to the image's rows."""
        inputs = {
            name: values.to(self._device) if name.startswith("pixel") else values
            for name, values in safetensors.torch.load(step).items()
        }
        with torch.inference_mode(), set_forward_context(None, self._config):
            rows = self._model.embed_multimodal(**inputs)[0].cpu()
        self._rows[serial] = torch.cat((self._rows[serial], rows)) if serial in self._rows else rows

    @contextmanager
    def merged(self, tokens: Any, batch: Pass) -> Iterator[Any]:
        """For one forward. Qwen3-VL keeps a part of them in a buffer, which only a forward that
        runs to its end clears. After any other, they would reach someone else's request."""
        placeholder = self._config.model_config.hf_config.image_token_id
        is_image, parts = torch.zeros(len(tokens), dtype=torch.bool), []
        for image in batch.images:
            own = torch.tensor(batch.tokens[image.start : image.stop]) == placeholder
            is_image[image.start : image.stop] = own
            if count := int(own.sum()):
                parts.append(self._rows[image.serial][image.before :][:count].to(self._device))
        try:
            yield self._model.embed_input_ids(tokens, parts, is_multimodal=is_image)
        finally:
            if clear := getattr(self._model, "_clear_deepstack_input_embeds", None):
                clear(len(tokens))
