"""The benchmark's shapes of request, as token ids."""

import random
from dataclasses import dataclass

from scorer.engine.interface import Query
from scorer.engine.trie import Trie


@dataclass(frozen=True)
class Workload:
    name: str
    preamble: int  # Tokens that every request shares.
    new: int
    labels: int
    label_tokens: tuple[int, int]  # The fewest and the most.
    requests: int = 1

    def candidates(self):
        """A third of longer labels begin as another does, as intents' names do."""
        draw = random.Random(self.labels)
        firsts = draw.sample(range(100, 1000), self.labels)
        if self.labels > 10:
            firsts = draw.choices(firsts, k=self.labels)
        lengths = [draw.randint(*self.label_tokens) for _ in firsts]
        tails = [draw.sample(range(100, 1000), length - 1) for length in lengths]
        return [(first, *tail) for first, tail in zip(firsts, tails, strict=True)]

    def queries(self, seed):
        """Fresh text for each seed, so that only the preamble can come from a cache."""
        words, trie = range(100, 2000), Trie(self.candidates())
        preamble = random.Random(self.name).choices(words, k=self.preamble)
        draw = random.Random(f"{self.name}{seed}")
        return [
            Query(preamble + draw.choices(words, k=self.new), trie) for _ in range(self.requests)
        ]


TWO_LABELS = Workload("2 labels", 0, 100, 2, (1, 1))
MANY_LABELS = Workload("77 labels", 0, 100, 77, (2, 5))
TWENTY = Workload("20 requests of 2 labels", 0, 100, 2, (1, 1), requests=20)
BEHIND_A_PREAMBLE = Workload("32 requests behind 4,000 tokens", 4000, 40, 2, (1, 1), requests=32)
LARGE_PASS = Workload("a pass of 2,048 tokens", 0, 2048, 2, (1, 1))
WORKLOADS = (
    TWO_LABELS,
    MANY_LABELS,
    TWENTY,
    Workload("guard", 200, 40, 2, (1, 1)),
    Workload("choices", 0, 25, 4, (6, 6)),
    Workload("menu", 400, 45, 77, (2, 5)),
    Workload("document", 0, 1000, 8, (4, 4)),
    BEHIND_A_PREAMBLE,
    LARGE_PASS,
)
