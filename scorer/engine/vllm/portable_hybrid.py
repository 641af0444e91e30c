"""The portable path for a hybrid model, whose saved states must not evict each other.

vLLM saves a state one token before a request's end, and a node's read resumes from its parent's.
Each read takes several cache blocks, so the cache remembers only the last hundred or so. If more
than that run between a parent and its child, the child computes the whole context again, and the
cost grows a hundredfold. So reads are let in only as fast as the cache can remember them.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from scorer.engine.interface import Query, QueryResult
from scorer.engine.portable_plan import Read, plan_reads
from scorer.engine.vllm.connection import Connection
from scorer.engine.vllm.portable import PortablePath

_WORTH_SAVING = 16  # Tokens that a saved state must spare to pay for its own request.


class _Lane:
    """Lets queries in, in order of arrival, while their reads fit."""

    def __init__(self, size: int) -> None:
        self._size = self._room = size
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def hold(self, reads: int) -> AsyncIterator[None]:
        reads = min(reads, self._size)
        async with self._turn:
            while self._room < reads:
                self._freed.clear()
                await self._freed.wait()
            self._room -= reads
        try:
            yield
        finally:
            self._room += reads
            self._freed.set()


@dataclass(eq=False)
class _SavedPrefix:
    tokens: list[int]
    cache_salt: str
    ready: asyncio.Event = field(default_factory=asyncio.Event)


class HybridPortablePath(PortablePath):
    def __init__(
        self, connection: Connection, pass_tokens: int, blocks: int, block_size: int, groups: int
    ) -> None:
        """vLLM has `blocks` of `block_size` tokens. A read leaves one behind in each of its
        `groups` of layers, and takes about twice that while it runs."""
        super().__init__(connection, 1, pass_tokens)
        self._block_size = block_size
        self._batch = max(blocks // groups // 4, 1)
        # Lone queries of one node have a lane of their own, so that no large one can block them.
        self._trees, self._singles = _Lane(self._batch), _Lane(self._batch)
        self._saved: deque[_SavedPrefix] = deque(maxlen=64)

    async def _run_plan(self, query: Query, cached: int, result: QueryResult) -> None:
        lane = self._trees if len(query.trie) > 1 or query.low_priority else self._singles
        async with lane.hold(len(query.trie) + len(query.context) // self._block_size):
            saved = await self._save_prefix(query, query.shared or cached, result)
            is_old = not result.computed_tokens
            plan = plan_reads(query, 1, max(cached, query.shared))
            if any(read.whole_path for read in plan[0]):
                await self._run_wave(query, plan[0], result)
            else:
                await self._run_in_batches(query, plan, saved, result)
        if saved and is_old and result.cached_tokens < len(saved.tokens) and saved in self._saved:
            self._saved.remove(saved)  # vLLM has evicted it.

    async def _run_in_batches(
        self, query: Query, plan: list[list[Read]], saved: _SavedPrefix | None, result: QueryResult
    ) -> None:
        """Depth first, a batch of nodes at a time. Asking again for the few states that later
        batches and queries go on from costs a token each, and keeps them in the cache."""
        batches: dict[int, dict[int, list[Read]]] = defaultdict(lambda: defaultdict(list))
        for level, wave in enumerate(plan):
            for read in wave:
                batches[read.node - read.node % self._batch][level].append(read)
        for first, waves in sorted(batches.items()):
            if first:
                parents = query.trie.open_parents(first)
                await self._run_wave(query, [Read(node, []) for node in parents], result)
                if saved:
                    await self._stop_after(saved, query, result)
            for wave in waves.values():
                await self._run_wave(query, wave, result)

    async def _save_prefix(
        self, query: Query, shared: int, result: QueryResult
    ) -> _SavedPrefix | None:
        """Saves a state at the end of the prefix that other prompts share, unless one is near.
        Returns the longest saved prefix of this query."""
        usable = [
            each
            for each in self._saved
            if each.cache_salt == query.cache_salt
            and query.context[: len(each.tokens)] == each.tokens
        ]
        saved = max(usable, key=lambda each: len(each.tokens), default=None)
        if saved:
            await saved.ready.wait()
        if (len(saved.tokens) if saved else 0) + _WORTH_SAVING <= shared < len(query.context) - 1:
            saved = _SavedPrefix(query.context[:shared], query.cache_salt)
            self._saved.append(saved)
            try:
                await self._stop_after(saved, query, result)
            finally:
                saved.ready.set()
        return saved

    async def _stop_after(self, saved: _SavedPrefix, query: Query, result: QueryResult) -> None:
        await self._generate(query.context[: len(saved.tokens) + 1], query, result)
