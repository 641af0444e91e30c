"""What can be known of a vLLM server's prefix cache from outside."""

import re

from scorer.engine.recent_prompts import RecentPrompts
from scorer.engine.upstream.link import UNREACHABLE, Link
from scorer.errors import ScorerError

_USUAL_BLOCK = 16


class PrefixCache:
    def __init__(self, metrics: bytes) -> None:
        line = re.search(rb"^vllm:cache_config_info\{.*", metrics, re.MULTILINE)
        config = dict(re.findall(rb'(\w+)="([^"]*)"', line[0] if line else b""))
        sizes = (config.get(name, b"") for name in (b"prefix_match_unit", b"block_size"))
        size = next((int(size) for size in sizes if size.isdigit()), 0)
        self._known = bool(size)
        # A hit is a multiple of this many tokens. None if there is no cache.
        self.unit: int | None = size or _USUAL_BLOCK
        if config.get(b"enable_prefix_caching") == b"False":
            self.unit = None
        self.recent = RecentPrompts()

    @classmethod
    async def of(cls, link: Link) -> "PrefixCache":
        try:
            return cls(await link.get_bytes("/metrics"))
        except ScorerError as error:
            if error.code == UNREACHABLE:
                raise
            return cls(b"")  # A proxy may hide the route.

    def usable(self, prompt: list[int], held: int | None = None) -> int:
        """The tokens spared if the cache holds `held` of them, or else all. The last is always
        computed. With no knowledge of the cache, it claims none."""
        if self.unit is None or not self._known:
            return 0
        held = min(len(prompt) if held is None else held, len(prompt) - 1)
        return held - held % self.unit

    def probably_holds(self, prompt: list[int], salt: str) -> int:
        return self.usable(prompt, self.recent.shared(prompt, salt))
