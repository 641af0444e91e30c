"""Takes images to vLLM: to its own scheduler, or to the worker's store for the tree pass."""

import asyncio
import threading
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any

import safetensors.torch
from vllm.inputs import mm_input, tokens_input
from vllm.multimodal.inputs import MultiModalKwargsItems
from vllm.multimodal.utils import group_and_batch_mm_kwargs

from scorer.engine.vllm.vision import Family
from scorer.errors import ScorerError
from scorer.runtime.concurrency import in_thread, stop_if_abandoned
from scorer.runtime.trace import current_trace
from scorer.text.images import Image, images_in, plain_ids
from scorer.text.pixels import upright_rgb

_KEPT_TOKENS = 2**15  # Of the images whose embeddings the worker keeps.


class Images:
    def __init__(
        self, llm: Any, family: Family, call_worker: Callable[..., Awaitable[Any]]
    ) -> None:
        self._renderer, self._family, self._call_worker = llm.renderer, family, call_worker
        self._kept: OrderedDict[int, int] = OrderedDict()  # Serials, with their tokens.
        self._in_use: Counter[int] = Counter()
        # A photo's pixels take hundreds of megabytes, so few are held at once.
        self._decoding, self._encoding = threading.Lock(), asyncio.Lock()
        self._batches_turn = asyncio.Lock()  # So that only one of theirs is ever ahead of others.
        self._for_vllm = lru_cache(2)(self._processed)  # It is sent them again with each read.
        self.sending = asyncio.Semaphore(2)

    @asynccontextmanager
    async def encoded(self, images: list[Image], low_priority: bool) -> AsyncIterator[None]:
        """While the worker has their embeddings."""
        serials = Counter(image.serial for image in images)
        self._in_use += serials
        try:
            for image in images:
                if image.serial not in self._kept:
                    with current_trace().stage("engine"):
                        async with self._batches_turn if low_priority else nullcontext():
                            await self._encode(image)
                self._kept.move_to_end(image.serial)
            yield
        finally:
            self._in_use -= serials

    async def _encode(self, image: Image) -> None:
        def steps() -> list[bytes]:
            ((_, _, inputs),) = group_and_batch_mm_kwargs([("image", self._processed(image)[0])])
            parts = ({k: v.contiguous() for k, v in s.items()} for s in self._family.steps(inputs))
            return list(map(safetensors.torch.save, parts))

        async with self._encoding:
            if image.serial in self._kept:
                return
            room = _KEPT_TOKENS - len(image.shape.tokens) - sum(self._kept.values())
            for serial in [serial for serial in self._kept if serial not in self._in_use]:
                room += self._kept.pop(serial) if room < 0 else 0
            await self._call_worker("keep_images", list(self._kept))
            for step in await in_thread(steps):
                await self._call_worker("encode_image", image.serial, step)
            self._kept[image.serial] = len(image.shape.tokens)

    async def prompt_for_vllm(self, prompt: list[int], cache_salt: str | None) -> Any:
        placed = images_in(prompt)
        if placed[-1][0] + len(placed[-1][1].shape.tokens) > len(prompt):
            prompt = prompt[: placed.pop()[0]]  # Only a read that warms the cache ends there.
        if not placed:
            return tokens_input(prompt, cache_salt=cache_salt)
        items = await in_thread(lambda: [self._for_vllm(image) for _, image in placed])
        places = [replace(p, offset=at) for (at, _), (_, p) in zip(placed, items, strict=True)]
        return mm_input(
            plain_ids(prompt),
            MultiModalKwargsItems({"image": [item for item, _ in items]}),
            {"image": [str(image.serial) for _, image in placed]},
            {"image": places},
            cache_salt=cache_salt,
        )

    def _processed(self, image: Image) -> tuple[Any, Any]:
        """The encoder's inputs, and which of its tokens are embeddings."""
        with self._decoding:
            stop_if_abandoned()
            prompt = {
                "prompt_token_ids": [self._family.placeholder],
                "multi_modal_data": {"image": upright_rgb(image.data, image.header)},
                "multi_modal_uuids": {"image": [str(image.serial)]},
                "mm_processor_kwargs": self._family.options(image.is_low),
            }
            made = self._renderer.process_for_engine(prompt, 0)
        if made["prompt_token_ids"] != image.shape.tokens:
            raise ScorerError("The model's processor gave an image other tokens than it said.")
        return made["mm_kwargs"]["image"][0], made["mm_placeholders"]["image"][0]
