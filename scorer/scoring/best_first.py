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
from dataclasses import dataclass
from itertools import chain

from scorer.engine.trie import Tokens
from scorer.scoring.probabilities import disjoint_logs, log_sum, nearest_prefixes, outermost
from scorer.scoring.rounds import Path, Rounds


@dataclass(frozen=True)
class Best:
    scores: dict[str, float]  # The log mass of each, the best first.
    omitted_mass: float  # The other labels have at most this.


class BestFirst:
    def __init__(self, rounds: Rounds, labels: dict[str, list[Tokens]], count: int) -> None:
        self._labels, self._count = labels, count
        self._progress, self._unread = rounds.progress, rounds.unread
        # A label's mass leaves out that of the sequences which extend it, so they must be read too.
        longer = defaultdict(list)
        for ids, prefix in nearest_prefixes(chain(*labels.values())).items():
            longer[prefix].append(ids)
        self._needs = {
            label: [*group, *(each for ids in group for each in longer[ids])]
            for label, group in labels.items()
        }
        self._heap = [(-math.inf, order, label) for order, label in enumerate(labels)]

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

    def _is_exact(self, label: str) -> bool:
        return all(self._progress(ids)[0] == len(ids) for ids in self._needs[label])

    def _bound(self, label: str) -> float:
        logs = {ids: self._progress(ids)[1] for ids in self._needs[label]}
        if self._is_exact(label):
            logs = disjoint_logs(logs)
        return log_sum([logs[ids] for ids in self._labels[label]])

    def contenders(self, width: int) -> list[Path]:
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
                if rest := self._unread(ids):
                    paths.append(rest)
                    tips.add(rest[0])
        for entry in taken:
            heapq.heappush(self._heap, entry)
        return paths
