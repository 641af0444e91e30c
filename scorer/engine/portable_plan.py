"""Turns a query into ordinary one-token requests, choosing the way that computes fewer tokens.

Take a context C of 40 new tokens, and the candidates `New York City`, `New Delhi` and `Paris`.

    By node: each request names the tokens that    By path: each request returns the logprobs of
    it wants next, and can use the prefix cache.   its whole prompt too, but skips the cache.

      C            -> New, Paris                     C            -> New, Paris
      C New        -> York, Delhi                    C New        -> York, Delhi
      C New York   -> City                           C New York   -> City

    With blocks of 32, the first fills a block     40 + 41 + 42 = 123 tokens. But a node at which
    and the others follow it: 40 + 9 + 10 = 59.    no candidate ends needs no request of its own.

So many short candidates go by node. A single one of 30 tokens goes by path, in one request of 69
tokens, where its 30 nodes would each compute a part of a block again: 547 in all.
"""

from dataclasses import dataclass
from itertools import groupby

from scorer.engine.interface import Query

MAX_IDS_PER_READ = 128  # vLLM's cap on `logprob_token_ids`.


@dataclass(frozen=True)
class Read:
    """One request, whose prompt is the context and the tokens down to `node`.

    It returns the logprobs of `ids`, or else the `top_k` likeliest: vLLM cannot do both.
    With `whole_path` it returns the path's own logprobs too, but cannot use the prefix cache.
    """

    node: int
    ids: list[int]
    top_k: int = 0
    whole_path: bool = False


def plan_reads(query: Query, cache_unit: int | None, cached: int) -> list[list[Read]]:
    """Waves of reads; each wave should finish before the next starts.

    A cache hit is a multiple of `cache_unit` tokens (None without a cache), and about `cached`
    tokens of the context are thought to be there.
    """
    trie, length = query.trie, len(query.context)
    by_node = [read for node in query.unsettled() for read in _reads_at(query, node)]
    # A candidate's last token needs a read at its parent. Those reads' paths cover the rest.
    by_path = [
        Read(read.node, read.ids, read.top_k, whole_path=read.node > 0)
        for read in by_node
        if None in trie.children[read.node].values()
        or read.top_k
        or (query.extra_ids and not read.node)
    ]

    def uncached(read: Read) -> int:
        size = length + trie.depths[read.node]
        if cache_unit is None or read.whole_path:
            return size
        if cache_unit == 1:
            return 2  # A hybrid model saves its state one token before a request's end.
        return (size - 1) % cache_unit + 1

    cold = max(length - cached - uncached(by_node[0]), 0)
    if sum(map(uncached, by_path)) < cold + sum(map(uncached, by_node)):
        return [by_path]
    if cache_unit is None:
        return [by_node]

    def wave(read: Read) -> int:
        """A read follows the one that fills the last cache unit it can use."""
        if read is by_node[0]:
            return -1
        return (length + trie.depths[read.node] - 1) // cache_unit

    return [list(reads) for _, reads in groupby(sorted(by_node, key=wave), wave)]


def _reads_at(query: Query, node: int) -> list[Read]:
    ids = query.wanted(node)
    reads = [
        Read(node, ids[i : i + MAX_IDS_PER_READ]) for i in range(0, len(ids), MAX_IDS_PER_READ)
    ]
    if node == 0 and query.top_k:
        reads.append(Read(0, [], query.top_k))
    return reads
