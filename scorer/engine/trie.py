"""The candidates' tokens as a trie, so that a shared prefix is computed once."""

from collections.abc import Iterable, Sequence

Tokens = tuple[int, ...]


class Trie:
    """Holds the places where the model must be read: the root and each proper prefix.

    Nodes are numbered depth first from the root, 0, which stands for the context. So node `n`
    has exactly the nodes `n + 1` to `ends[n] - 1` below it.
    """

    def __init__(self, candidates: Iterable[Tokens]) -> None:
        self.parents = [-1]
        self.tokens = [-1]
        self.depths = [0]
        # For each node: the tokens that follow it, and the node each leads to if it goes on.
        self.children: list[dict[int, int | None]] = [{}]
        for candidate in sorted(candidates):
            node = 0
            for token in candidate[:-1]:
                node = self.children[node].get(token) or self._grow(node, token)
            self.children[node].setdefault(candidate[-1], None)
        self._find_ends()

    def _find_ends(self) -> None:
        self.ends = list(range(1, len(self) + 1))
        for node in range(len(self) - 1, 0, -1):
            parent = self.parents[node]
            self.ends[parent] = max(self.ends[parent], self.ends[node])

    def _grow(self, parent: int, token: int) -> int:
        node = self.children[parent][token] = len(self)
        self.parents.append(parent)
        self.tokens.append(token)
        self.depths.append(self.depths[parent] + 1)
        self.children.append({})
        return node

    def __len__(self) -> int:
        return len(self.parents)

    def part(self, nodes: list[int]) -> "Trie":
        """Only these nodes, which are in order and include their ancestors. Each keeps all the
        tokens that follow it, as if candidates ended there."""
        part, renumbered = Trie(()), {0: 0}
        for node in nodes[1:]:
            renumbered[node] = part._grow(renumbered[self.parents[node]], self.tokens[node])
        for node, number in renumbered.items():
            part.children[number] = dict.fromkeys(self.children[node]) | part.children[number]
        part._find_ends()
        return part

    def walk(self, candidate: Tokens) -> list[int]:
        """The node that predicts each of the candidate's tokens."""
        nodes = [0]
        for token in candidate[:-1]:
            node = self.children[nodes[-1]][token]
            assert node is not None
            nodes.append(node)
        return nodes

    def open_parents(self, node: int) -> list[int]:
        """The nodes before `node` that have a child at `node` or after it."""
        parents = []
        while node < len(self):
            parents.append(self.parents[node])
            node = self.ends[parents[-1]]
        return parents

    def most_open_parents(self) -> int:
        counts = [0] * (len(self) + 1)
        for node in range(len(self) - 1, 0, -1):
            counts[node] = 1 + counts[self.ends[self.parents[node]]]
        return max(counts)

    def lineage(self, node: int) -> list[int]:
        """The nodes from below the root down to `node`."""
        nodes = []
        while node:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest prefix that the two have in common."""
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))
