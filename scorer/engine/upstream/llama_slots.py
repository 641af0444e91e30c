"""Who may reuse which of llama-server's cached tokens. The server itself knows no salts.

Until a request has a salt, the server picks the slot that suits each prompt, and can restore one
from its memory. From then on, reads keep to slot 0 and reuse only what their own salt has just
left there, and generations use the other slots and no cache.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from scorer.engine.trie import shared_length
from scorer.engine.upstream.link import Turns


class Slots:
    def __init__(self) -> None:
        # One walk at a time: with its default cache, the server clears idle slots for each task.
        self.turns = Turns(1)
        self._count = 1
        self._salted = False
        self._unpinned = 0  # Generations in flight from before the first salt.
        self._held: tuple[str, list[int]] | None = None  # The salt and the prompt in slot 0.
        self._rotation = itertools.count()

    def reset(self, count: int) -> None:
        self._count, self._held = count, None

    async def _meet(self, salt: str) -> None:
        self._salted |= bool(salt)
        while self._salted and self._unpinned:
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def result(self, prompt: list[int], salt: str) -> AsyncIterator[dict[str, Any]]:
        """The fields for one read. The caller has the turn."""
        await self._meet(salt)
        if not self._salted:
            yield {"cache_prompt": True}
            return
        held, self._held = self._held, None  # After a failure, the slot could hold either prompt.
        reuse = held is not None and held[0] == salt and _continues(held[1], prompt)
        yield {"id_slot": 0, "cache_prompt": reuse}
        self._held = salt, prompt

    @asynccontextmanager
    async def generating(self, salt: str, several: bool) -> AsyncIterator[dict[str, Any]]:
        """The fields for a generation. `several` choices spread over any of the slots."""
        await self._meet(salt)
        if not self._salted:
            self._unpinned += 1
            try:
                yield {}
            finally:
                self._unpinned -= 1
        elif several or self._count == 1:
            async with self.turns.take():
                self._held = None
                yield {"cache_prompt": False}
        else:
            self._held = None
            yield {"id_slot": 1 + next(self._rotation) % (self._count - 1), "cache_prompt": False}


def _continues(held: list[int], prompt: list[int]) -> bool:
    """For a prompt less alike than this, newer builds look among everyone's saved prompts."""
    shared = shared_length(held, prompt)
    return 2 * shared >= len(held) and 10 * shared > len(prompt)
