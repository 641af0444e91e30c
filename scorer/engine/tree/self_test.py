"""Start-up checks that the tree pass computes what plain, separate prompts would.

Comparing logprobs catches a layer that is computed wrongly. But in bfloat16 rounding can hide a
slightly wrong mask, and crossing a window of 4,096 tokens would take a CPU minutes. So masks get a
check of their own, which is exact and does not run the model.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import numpy as np

from scorer.engine.interface import Query, QueryResult
from scorer.engine.tree.messages import Pass, PassResult, RowResult, Stores
from scorer.engine.tree.scheduler import RunPass, TreeScheduler
from scorer.engine.trie import Trie

_EXACT = 1e-3
# In half precision: the error's root mean square, as a share of the logprobs' own spread.
_NOISE = {"float16": 0.03, "bfloat16": 0.1}
_SMALL_PASS = 32
_PATHS = ((0,), (0, 1), (0, 1, 2), (0, 1, 2, 3), (0, 2), (1,), (1, 0), (3,))  # Of four tokens.


class SelfTestFailed(Exception):
    pass


def _queries(context: list[int], four: list[int], read: list[int]) -> Iterator[Query]:
    """Cold, then parting from that prompt, and then again from the place where they parted."""
    paths = [(), *(tuple(four[index] for index in path) for path in _PATHS)]
    trie = Trie((*path, token) for path in paths for token in read)
    for token in four[:3]:
        yield Query([*context[:-4], token, *context[-3:]], trie)


def _drawn_queries(length: int, vocab_size: int, seed: int = 0) -> list[Query]:
    # Low ids are common words, but the lowest are often control tokens or never trained.
    words, draw = range(vocab_size // 200, max(vocab_size // 20, 64)), random.Random(seed)
    return [*_queries(draw.choices(words, k=length), draw.sample(words, 4), draw.sample(words, 32))]


def scheduled(rounds: list[list[Query]], stores: Stores, pass_tokens: int) -> list[Pass]:
    """The passes that a new scheduler makes, if each round's queries arrive together."""
    passes: list[Pass] = []

    async def record(batch: Pass) -> PassResult:
        passes.append(batch)
        return PassResult([RowResult([0.0] * len(r.ids), (0, 0.0), []) for r in batch.reads])

    async def ask() -> None:
        tree = TreeScheduler(record, stores, pass_tokens)
        for queries in rounds:
            await asyncio.gather(*map(tree.read, filter(tree.fits, queries)))

    asyncio.run(ask())
    return passes


def sample_passes(stores: Stores, pass_tokens: int, max_tokens: int, vocab_size: int) -> list[Pass]:
    """A trie that a pass cuts, a prompt that parts from a stored one, and then a crowd."""
    room = min(max_tokens, (stores.slots - pass_tokens) // 2) - 5
    cold, parting, third = _drawn_queries(min(pass_tokens - 2, room), vocab_size)
    crowd = [third, *_drawn_queries(min(7, room), vocab_size, seed=1)]
    return scheduled([[cold], [parting], crowd], stores, pass_tokens)


def _ending_in_the_trie(least: int, pass_tokens: int) -> int:
    """A context length at which a pass ends two tokens into the first candidate."""
    return least + (-least - 2) % pass_tokens


async def check_masks(
    see: RunPass, stores: Stores, max_tokens: int, window: int | None, convolution: int = 0
) -> None:
    """`see` gives each token's share of what a row saw: its last `window` tokens, and its last
    `convolution` tokens once more."""
    pass_tokens = max(_SMALL_PASS, min((window or 0) // 8, stores.slots // 4))
    tree = TreeScheduler(see, stores, pass_tokens)
    room = min(tree.max_slots, max_tokens) - 5
    edge = window if window and window < room else None  # Or no query here can cross it.
    length = min(_ending_in_the_trie(max((edge or 0) + 8, 300), pass_tokens), room)
    # Token 0 is filler. The others mark the places where the window's edge passes, and the end.
    context = [0] * length
    for start, marks in (
        (max(length - (edge or length) - 2, 0), range(1, 9)),
        (length - 6, range(9, 15)),
    ):
        context[start : start + len(marks)] = marks
    for query in _queries(context[:length], [15, 16, 17, 18], list(range(19))):
        result = await tree.read(query)
        for node, shares in result.logprobs.items():
            history = query.context + [query.trie.tokens[n] for n in query.trie.lineage(node)]
            seen = history[-(window or 0) :] + (history[-convolution:] if convolution else [])
            counts = Counter(seen)
            for token, share in shares.items():
                if not abs(share * len(seen) - counts[token]) <= 0.1 + 0.03 * counts[token]:
                    layers = "recurrent" if convolution else "attention"
                    raise SelfTestFailed(
                        f"in its {layers} layers, the row at position {len(history) - 1} saw a "
                        f"token {share * len(seen):.1f} times and not {counts[token]}"
                    )


async def check_logprobs(
    run_pass: RunPass,
    stores: Stores,
    reference: Callable[[Query], Awaitable[QueryResult]],
    *,
    least_tokens: int,
    max_tokens: int,
    vocab_size: int,
    dtype: str,
) -> None:
    tree = TreeScheduler(run_pass, stores, _SMALL_PASS)
    length = min(_ending_in_the_trie(least_tokens, _SMALL_PASS), max_tokens - 5, tree.max_slots - 5)
    for query in _drawn_queries(length, vocab_size):
        if problem := beyond_rounding(await tree.read(query), await reference(query), dtype):
            raise SelfTestFailed(f"it differs from vLLM's own result by {problem}")


def gaps(first: QueryResult, second: QueryResult) -> list[float]:
    return [
        abs(logprob - second.logprobs[node][token])
        for node, logprobs in first.logprobs.items()
        for token, logprob in logprobs.items()
    ]


def beyond_rounding(tree: QueryResult, reference: QueryResult, dtype: str) -> str | None:
    """How far two readings of one query differ, if that is more than rounding explains."""
    errors = np.array(gaps(tree, reference))
    if dtype not in _NOISE:
        return None if errors.max() <= _EXACT else f"{errors.max():.2g}"
    spread = np.std([reference.logprobs[n][t] for n, row in tree.logprobs.items() for t in row])
    typical = np.sqrt(np.mean(errors**2))
    if typical <= _NOISE[dtype] * spread:
        return None
    return f"{typical:.2g} on average, among logprobs that spread by {spread:.2g}"
