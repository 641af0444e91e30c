"""Reads a query's trie a part at a time, for a search that need not read all of it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from scorer.engine.interface import Query, QueryResult
from scorer.engine.trie import Tokens
from scorer.runtime.concurrency import run_in_thread

Read = Callable[[Query], Awaitable[QueryResult]]
Path = list[int]  # Nodes, each the parent of the next.

# Wider rounds use the model better, and read more nodes that turn out not to matter.
_NARROWEST, _WIDEST = 32, 128
_READ_FOR_EACH_MORE = 3
_MOST_ANCESTORS_EACH = 16  # A round lays out its nodes' ancestors too, so deep ones must be wider.


class Rounds:
    """`result` has what was read so far, by the nodes of the whole trie."""

    def __init__(self, query: Query, read: Read) -> None:
        self.result = QueryResult()
        self._query, self._trie, self._read = query, query.trie, read
        self._last_size = 0  # The nodes of the last round, with their ancestors.
        self._known: dict[Tokens, tuple[Path, int, float]] = {}  # Where `progress` left off.

    async def read_all(self) -> None:
        if not self.result.logprobs:
            self.result = await self._read(self._query)

    async def search(self, wanted: Callable[[int], list[Path]]) -> None:
        """`wanted` gives unread paths that begin at about so many nodes, or none at the end."""
        while planned := await run_in_thread(
            lambda: self._next_round(wanted), tokens=len(self._trie)
        ):
            self._absorb(await self._read(planned[0]), planned[1])

    def progress(self, ids: Tokens) -> tuple[int, float]:
        """How many of a sequence's tokens have been read, and their logprob."""
        path, length, total = self._known.get(ids) or (self._trie.walk(ids), 0, 0.0)
        read = self.result.logprobs
        while length < len(ids) and path[length] in read:
            length, total = length + 1, total + read[path[length]][ids[length]]
        self._known[ids] = path, length, total
        return length, total

    def unread(self, ids: Tokens) -> Path:
        length, _ = self.progress(ids)
        return self._known[ids][0][length:]

    def _next_round(self, wanted: Callable[[int], list[Path]]) -> tuple[Query, list[int]] | None:
        """A query, and for each of its nodes the number in the whole trie."""
        read = len(self.result.logprobs)
        width = min(max(read // _READ_FOR_EACH_MORE, _NARROWEST), _WIDEST)
        width = max(width, self._last_size // _MOST_ANCESTORS_EACH)
        # An engine that keeps no nodes computes their ancestors again in each round.
        if self.result.computed_tokens > len(self._query.context) + read + len(self._trie) // 2:
            width = len(self._trie)
        unread = wanted(width)
        nodes: set[int] = set()
        # With room to spare it reads ahead, or long candidates would take a round for each token.
        for ahead in range(max(map(len, unread), default=0)):
            layer = {path[ahead] for path in unread if ahead < len(path)}
            if nodes and len(nodes) + len(layer) > width:
                break
            nodes |= layer
        return self._round_for(nodes) if nodes else None

    def _round_for(self, nodes: set[int]) -> tuple[Query, list[int]]:
        whole, numbers = self._trie, set(nodes)
        for node in nodes:
            while node and (node := whole.parents[node]) not in numbers:
                numbers.add(node)
        kept = sorted(numbers)
        part, self._last_size = whole.part(kept), len(kept)
        settled = {index for index, node in enumerate(kept) if node not in nodes}
        query = replace(self._query, trie=part, settled=settled)
        return replace(query, top_k=0, extra_ids=()) if settled else query, kept

    def _absorb(self, part: QueryResult, numbers: list[int]) -> None:
        result = self.result
        if not result.logprobs:
            result.top, result.path = part.top, part.path
            result.cached_tokens = part.cached_tokens
        result.computed_tokens += part.computed_tokens
        for index, node in enumerate(numbers):
            if node not in result.logprobs:
                result.logprobs[node], result.best[node] = part.logprobs[index], part.best[index]
