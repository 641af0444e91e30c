"""Reads the candidates behind a space and behind none in one query, and finds the likelier join.

Both go on from one context, so their masses can be compared. If one join changes the prompt's last
token, as `.` and `path` make `.path`, the context ends before that token, and the other join's
candidates begin with it.
"""

from dataclasses import replace
from itertools import chain

from scorer.engine.interface import QueryResult
from scorer.engine.trie import Tokens, Trie
from scorer.scoring.encoding import Encoded
from scorer.scoring.probabilities import log_sum, outermost
from scorer.scoring.rounds import Path, Rounds

_READ_FOR_EACH_MORE = 3  # Each round goes through every sequence, so rounds must be few.


class BothJoins:
    def __init__(self, joins: list[Encoded]) -> None:
        self._joins = joins
        earliest = max(joins, key=lambda join: len(join.tail))
        self._tail = earliest.tail
        sequences = [self._from_shared_context(join) for join in joins]
        self._disjoint = [outermost(group) for group in sequences]
        self.query = replace(earliest.query, trie=Trie(chain(*sequences)))

    def shares_context(self, join: Encoded) -> bool:
        return join.tail == self._tail

    def likelier(self, rounds: Rounds) -> Encoded | None:
        """None if too little has been read to tell. A tie goes to the first."""
        (least, most), (other_least, other_most) = (_mass(rounds, g) for g in self._disjoint)
        if least >= other_most:
            return self._joins[0]
        return self._joins[1] if other_least > most else None

    def undecided(self, rounds: Rounds, width: int) -> list[Path]:
        """The unread ends that hold the most mass, for as long as either join could win."""
        if self.likelier(rounds):
            return []
        width = max(width, len(rounds.result.logprobs) // _READ_FOR_EACH_MORE)
        paths: list[Path] = []
        tips: set[int] = set()
        for ids in sorted(chain(*self._disjoint), key=lambda ids: -rounds.progress(ids)[1]):
            if (rest := rounds.unread(ids)) and (rest[0] in tips or len(tips) < width):
                paths.append(rest)
                tips.add(rest[0])
        return paths

    def part_for(self, join: Encoded, result: QueryResult) -> QueryResult:
        """By the nodes of the join's own trie. It must share the context."""
        trie, numbers = join.query.trie, [0]
        for parent, token in zip(trie.parents[1:], trie.tokens[1:], strict=True):
            number = self.query.trie.children[numbers[parent]][token]
            assert number is not None
            numbers.append(number)
        read = [(node, n) for node, n in enumerate(numbers) if n in result.logprobs]
        return replace(
            result,
            logprobs={node: result.logprobs[number] for node, number in read},
            best={node: result.best[number] for node, number in read},
        )

    def _from_shared_context(self, join: Encoded) -> list[Tokens]:
        before = self._tail[: len(self._tail) - len(join.tail)]
        return [(*before, *ids) for group in join.sequences.values() for ids in group]


def _mass(rounds: Rounds, sequences: list[Tokens]) -> tuple[float, float]:
    """The least and the most that their log mass can be. A start is as likely as all after it."""
    starts = {ids[:length]: log for ids in sequences for length, log in [rounds.progress(ids)]}
    whole = [starts[ids] for ids in sequences if ids in starts]
    return log_sum(whole), log_sum([starts[ids] for ids in outermost(starts)])
