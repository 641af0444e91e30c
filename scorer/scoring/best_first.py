"""Finds the best few labels, and leaves the branches that cannot hold one unread.

Each further token can only lower a logprob, so a label is at most as likely as the part of it that
has been read. Each round reads on from the labels with the highest such bounds. It is over when the
highest are no longer bounds but exact. For the best one of these three:

                    round 1: the root    round 2: New       round 3: York
    New York City   New -1.0             York -1.3          City -1.5, exact and the highest
    New Delhi       New -1.0             Delhi -4.0, exact
    Los Angeles     Los -2.5, and never read further
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from scorer.concurrency import off_loop
from scorer.engine.interface import Query, Reading
from scorer.engine.trie import Tokens
from scorer.scoring.probabilities import disjoint_logs, log_sum, nearest_prefixes, outermost

# Wider rounds use the model better, and read more nodes that turn out not to matter.
_NARROWEST, _WIDEST = 32, 128
_READ_FOR_EACH_MORE = 3
_MOST_ANCESTORS_EACH = 16  # A round lays out its nodes' ancestors too, so deep ones must be wider.


@dataclass(frozen=True)
class Best:
    scores: dict[str, float]  # The log mass of each, the best first.
    omitted_mass: float  # The other labels have at most this.


class BestFirst:
    def __init__(self, query: Query, labels: dict[str, list[Tokens]], count: int) -> None:
        self._query, self._trie, self._labels, self._count = query, query.trie, labels, count
        self._reading = Reading()
        self._last_size = 0  # The nodes of the last round, with their ancestors.
        self._paths = {ids: query.trie.walk(ids) for group in labels.values() for ids in group}
        self._known = dict.fromkeys(self._paths, (0, 0.0))  # Where `_progress` left off.
        # A label's mass leaves out that of the sequences which extend it, so they must be read too.
        longer = defaultdict(list)
        for ids, prefix in nearest_prefixes(self._paths).items():
            longer[prefix].append(ids)
        self._needs = {
            label: [*group, *(each for ids in group for each in longer[ids])]
            for label, group in labels.items()
        }
        self._heap = [(-math.inf, order, label) for order, label in enumerate(labels)]

    async def read(self, read: Callable[[Query], Awaitable[Reading]]) -> Reading:
        """What the rounds read of the query, by the nodes of its whole trie."""
        while planned := await off_loop(self._next_round, tokens=len(self._trie)):
            self._absorb(await read(planned[0]), planned[1])
        return self._reading

    def best(self) -> Best:
        ranked = sorted(self._labels, key=self._bound, reverse=True)
        best, others = ranked[: self._count], ranked[self._count :]
        unread = [
            ids for label in others if not self._is_exact(label) for ids in self._labels[label]
        ]
        starts = {ids[: self._progress(ids)[0]]: self._progress(ids)[1] for ids in unread}
        exact = [self._bound(label) for label in others if self._is_exact(label)]
        omitted = math.exp(log_sum(exact + [starts[ids] for ids in outermost(starts)]))
        scores = {label: self._bound(label) for label in best}
        return Best(scores, min(omitted, max(-math.expm1(log_sum(scores.values())), 0.0)))

    def _progress(self, ids: Tokens) -> tuple[int, float]:
        """How many of its tokens have been read, and their logprob."""
        (length, total), path, read = self._known[ids], self._paths[ids], self._reading.logprobs
        while length < len(ids) and path[length] in read:
            length, total = length + 1, total + read[path[length]][ids[length]]
        self._known[ids] = length, total
        return length, total

    def _is_exact(self, label: str) -> bool:
        return all(self._progress(ids)[0] == len(ids) for ids in self._needs[label])

    def _bound(self, label: str) -> float:
        logs = {ids: self._progress(ids)[1] for ids in self._needs[label]}
        if self._is_exact(label):
            logs = disjoint_logs(logs)
        return log_sum([logs[ids] for ids in self._labels[label]])

    def _next_round(self) -> tuple[Query, list[int]] | None:
        """A query, and for each of its nodes the number in the whole trie."""
        read = len(self._reading.logprobs)
        width = min(max(read // _READ_FOR_EACH_MORE, _NARROWEST), _WIDEST)
        width = max(width, self._last_size // _MOST_ANCESTORS_EACH)
        # An engine that keeps no nodes computes their ancestors again in each round.
        if self._reading.computed_tokens > len(self._query.context) + read + len(self._trie) // 2:
            width = len(self._trie)
        unread = self._contenders(width)
        nodes: set[int] = set()
        # With room to spare it reads ahead, or long candidates would take a round for each token.
        for ahead in range(max(map(len, unread), default=0)):
            layer = {path[ahead] for path in unread if ahead < len(path)}
            if nodes and len(nodes) + len(layer) > width:
                break
            nodes |= layer
        return self._round_for(nodes) if nodes else None

    def _contenders(self, width: int) -> list[list[int]]:
        """The unread ends of the best labels' paths, which begin at about `width` nodes."""
        paths, exact, taken = [], 0, []
        tips: set[int] = set()
        while self._heap and exact < self._count and len(tips) < width:
            _, order, label = heapq.heappop(self._heap)
            entry = (-self._bound(label), order, label)
            if self._heap and entry > self._heap[0]:  # Its bound has fallen since it was pushed.
                heapq.heappush(self._heap, entry)
                continue
            taken.append(entry)
            exact += self._is_exact(label)
            for ids in self._needs[label]:
                if rest := self._paths[ids][self._progress(ids)[0] :]:
                    paths.append(rest)
                    tips.add(rest[0])
        for entry in taken:
            heapq.heappush(self._heap, entry)
        return paths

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

    def _absorb(self, part: Reading, numbers: list[int]) -> None:
        reading = self._reading
        if not reading.logprobs:
            reading.top, reading.path = part.top, part.path
            reading.cached_tokens = part.cached_tokens
        reading.computed_tokens += part.computed_tokens
        for index, node in enumerate(numbers):
            if node not in reading.logprobs:
                reading.logprobs[node], reading.best[node] = part.logprobs[index], part.best[index]
