"""Gathers the logprobs of a context's own tokens, and keeps them for contexts that begin alike.

A token's logprob comes from the row before it, and is kept with the token's own slot. So a context
that parts from a stored one computes the last shared token again, to read what follows it here:

    stored    a b c d     the logprobs of b, c and d are kept
    new       a b c x y   b and c are taken from the store; the rows are c, x and y
"""

from collections import deque

import msgspec

from scorer.engine.interface import Token
from scorer.engine.tree.messages import Pass, RowRead, RowResult
from scorer.engine.tree.store import Ints, PrefixStore

_STORED = msgspec.msgpack.Decoder(Token)  # As bytes, they take a tenth of the memory.


class EchoCollector:
    def __init__(self, context: list[int], top_k: int, store: PrefixStore) -> None:
        self._context, self._top_k, self._store = context, top_k, store
        self.tokens = [Token(context[0])]
        self._awaited: deque[tuple[range, int]] = deque()  # By pass: positions, their first read.

    def ask(self, batch: Pass, positions: range, first_row: int) -> None:
        """The stem's tokens at `positions` are the pass's rows from `first_row` on."""
        self._awaited.append((positions, len(batch.reads)))
        batch.reads += [
            RowRead(row, [self._context[position + 1]], self._top_k)
            for row, position in enumerate(positions, first_row)
        ]

    def absorb(self, reads: list[RowResult], path: Ints) -> None:
        """Whoever stored a part of `path` in this very pass has absorbed it already."""
        positions, first_read = self._awaited.popleft()
        echoes, tokens = self._store.echoes, self.tokens
        tokens += [_STORED.decode(echoes[slot]) for slot in path[len(tokens) : positions.start + 1]]
        for index, position in enumerate(positions, first_read):
            echoes[path[position]] = msgspec.msgpack.encode(tokens[position])
            read = reads[index]
            tokens.append(Token(self._context[position + 1], read.logprobs[0], read.top))
