"""What scoring asks of an engine, in plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from scorer.engine.trie import Trie


@dataclass(frozen=True)
class Query:
    context: list[int]
    trie: Trie
    top_k: int = 0
    extra_ids: Sequence[int] = ()
    shared: int = 0  # A hint: other queries are about to begin with this many of these tokens.

    def wanted(self, node: int) -> list[int]:
        """The token ids whose logprobs are needed at a node."""
        children = self.trie.children[node]
        return list(children if node else dict.fromkeys((*children, *self.extra_ids)))


@dataclass
class Reading:
    """The model's answer to a query. `logprobs` and `best` are keyed by trie node."""

    logprobs: dict[int, dict[int, float]] = field(default_factory=dict)
    best: dict[int, tuple[int, float]] = field(default_factory=dict)
    top: list[tuple[int, float]] = field(default_factory=list)
    computed_tokens: int = 0
    cached_tokens: int = 0


class Engine(Protocol):
    model_name: str
    max_model_len: int
    vocab_size: int

    async def read(self, query: Query) -> Reading:
        """Every value returned is finite. Cancelling the call drops its remaining work."""
