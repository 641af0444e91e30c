"""What differs between the families of models that see.

Only those here keep their vision tower. Another might attend both ways within an image, or place
its tokens otherwise, and the tree pass would give wrong numbers without a sign.
"""

import math
from functools import lru_cache
from typing import Any

from scorer.text.images import TILE_PIXELS, ImageShape
from scorer.text.tokenizer import Tokenizer


class Idefics3:
    """SmolVLM cuts an image into tiles, and adds one of the whole."""

    def __init__(self, info: Any, tokenizer: Tokenizer, max_tiles: int) -> None:
        self._info, self._max_tiles = info, max_tiles
        self._processor = info.get_hf_processor()
        self.placeholder: int = self._processor.image_token_id
        self._encode = lru_cache(64)(tokenizer.encode_markup)

    def options(self, is_low: bool) -> dict[str, Any]:
        return {"do_image_splitting": False} if is_low else {}

    def shape(self, width: int, height: int, is_low: bool) -> ImageShape:
        given = {"image_width": width, "image_height": height, "processor": self._processor}
        given["mm_kwargs"] = self.options(is_low)
        if (tiles := self._info.get_num_patches(**given)) > self._max_tiles:
            raise ValueError(
                f"makes {tiles} tiles; the limit is {self._max_tiles} (--max-image-tiles). Set its "
                '`detail` to "low"'
            )
        return ImageShape(self._encode(self._info.get_image_repl(**given)), self.placeholder, tiles)

    def steps(self, inputs: dict[str, Any]) -> list[dict[str, Any]]:
        """A tile at a time, so that other requests' passes can come between."""
        count = inputs.pop("num_patches")
        return [
            {name: values[tile : tile + 1] for name, values in inputs.items()}
            | {"num_patches": count // count}
            for tile in range(int(count))
        ]


class Qwen3:
    """Qwen3-VL and Qwen3.5 read an image whole, scaled down if it is over the limit."""

    def __init__(self, info: Any, tokenizer: Tokenizer, max_tiles: int) -> None:
        self._info, self._max_tiles = info, max_tiles
        self._processor = info.get_image_processor()
        self.placeholder: int = info.get_hf_config().image_token_id

    def options(self, is_low: bool) -> dict[str, Any]:
        size = self._processor.size
        most = min(size["longest_edge"], TILE_PIXELS * (1 if is_low else self._max_tiles))
        return {"size": {"shortest_edge": min(size["shortest_edge"], most), "longest_edge": most}}

    def shape(self, width: int, height: int, is_low: bool) -> ImageShape:
        if max(width, height) > 200 * min(width, height):
            raise ValueError("has one side over 200 times the other, which this model cannot take")
        size, count = self._info._get_vision_info(
            image_width=width,
            image_height=height,
            image_processor=self._processor,
            mm_kwargs=self.options(is_low),
        )
        side = self._processor.patch_size * self._processor.merge_size
        tiles = math.ceil(size.width * size.height / TILE_PIXELS)
        grid = size.height // side, size.width // side
        return ImageShape([self.placeholder] * count, self.placeholder, tiles, grid)

    def steps(self, inputs: dict[str, Any]) -> list[dict[str, Any]]:
        return [inputs]


Family = Idefics3 | Qwen3
FAMILIES: dict[str, type[Family]] = {
    "Idefics3ForConditionalGeneration": Idefics3,
    "Qwen3VLForConditionalGeneration": Qwen3,
    "Qwen3_5ForConditionalGeneration": Qwen3,
}


def family_of(llm: Any, tokenizer: Tokenizer, max_tiles: int) -> Family | str:
    """Or why the service cannot see."""
    model = llm.vllm_config.model_config
    if not model.is_multimodal_model:
        return "this model reads only text"
    if model.architecture not in FAMILIES:
        return "scorer reads images only with SmolVLM, Qwen3-VL and Qwen3.5"
    if model.multimodal_config.language_model_only:
        return (
            "the model's vision tower is off. The cause is --language-model-only, too little "
            "memory, or a checkpoint without an image processor"
        )
    return FAMILIES[model.architecture](llm.renderer.get_mm_processor().info, tokenizer, max_tiles)
