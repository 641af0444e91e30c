"""Two trie nodes in one request.

Each read computes the last partial block again, which is most of its cost. A request that is
forced to generate a child's token, and then one more, also reads that child, for a single token.
It cannot tell the model's own first choice at either node.
"""

from collections import Counter

from scorer.engine.portable_plan import MAX_IDS_PER_READ, Read
from scorer.engine.trie import Trie


def pair_up(trie: Trie, reads: list[Read]) -> dict[int, Read]:
    """For each node that takes one along, the child's read. Going up from the leaves finds the
    most pairs. The root takes none, since its first choice is always needed."""
    counts = Counter(read.node for read in reads)
    free = {r.node: r for r in reads if r.node and counts[r.node] == 1 and not r.whole_path}
    pairs = {}
    for node in sorted(free, reverse=True):
        parent = free.get(trie.parents[node])
        if parent and node in free and len({*parent.ids, *free[node].ids}) <= MAX_IDS_PER_READ:
            pairs[parent.node] = free.pop(node)
            del free[parent.node]
    return pairs
