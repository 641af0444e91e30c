"""One query on vLLM's server: the portable path's plan, as requests to /v1/completions."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from scorer.engine.interface import Query, QueryResult
from scorer.engine.portable_plan import MAX_IDS_PER_READ, Read, plan_reads
from scorer.engine.recent_prompts import RecentPrompts
from scorer.engine.trie import Trie
from scorer.engine.upstream.dialect import FLOOR, too_unlikely
from scorer.engine.upstream.link import UNREACHABLE, Link, unusable
from scorer.engine.upstream.vllm_replies import VllmAnswer
from scorer.errors import InvalidRequest, ScorerError
from scorer.runtime.concurrency import map_together

Complete = Callable[[list[int], str, dict[str, Any]], Awaitable[VllmAnswer]]
_USUAL_BLOCK = 16


class PrefixCache:
    """What can be known of the server's prefix cache from outside."""

    def __init__(self, metrics: bytes) -> None:
        line = re.search(rb"^vllm:cache_config_info\{.*", metrics, re.MULTILINE)
        config = dict(re.findall(rb'(\w+)="([^"]*)"', line[0] if line else b""))
        sizes = (config.get(name, b"") for name in (b"prefix_match_unit", b"block_size"))
        size = next((int(size) for size in sizes if size.isdigit()), 0)
        self._known = bool(size)
        # A hit is a multiple of this many tokens. None if there is no cache.
        self.unit: int | None = size or _USUAL_BLOCK
        if config.get(b"enable_prefix_caching") == b"False":
            self.unit = None
        self.recent = RecentPrompts()

    @classmethod
    async def of(cls, link: Link) -> "PrefixCache":
        try:
            return cls(await link.get_bytes("/metrics"))
        except ScorerError as error:
            if error.code == UNREACHABLE:
                raise
            return cls(b"")  # A proxy may hide the route.

    def usable(self, prompt: list[int], held: int | None = None) -> int:
        """The tokens spared if the cache holds `held` of them, or else all. The last is always
        computed. With no knowledge of the cache, it claims none."""
        if self.unit is None or not self._known:
            return 0
        held = min(len(prompt) if held is None else held, len(prompt) - 1)
        return held - held % self.unit

    def probably_holds(self, prompt: list[int], salt: str) -> int:
        return self.usable(prompt, self.recent.shared(prompt, salt))


class Reader:
    def __init__(self, query: Query, cache: PrefixCache, complete: Complete) -> None:
        self._query, self._trie = query, query.trie
        self._cache = cache
        self._complete = complete
        self._cached = cache.probably_holds(query.context, query.cache_salt)
        self._result = QueryResult(path="upstream")
        self._pairs: dict[int, Read] = {}

    async def read(self, at_once: int) -> QueryResult:
        query, result = self._query, self._result
        self._cache.recent.add(query.context, query.cache_salt)
        waves = plan_reads(query, self._cache.unit, self._cached)
        if self._cache.unit != 1:  # There, each node must save its own state.
            self._pairs = pair_up(self._trie, [read for wave in waves for read in wave])
        taken_along = {read.node for read in self._pairs.values()}
        for wave in waves:
            reads = [read for read in wave if read.ids and read.node not in taken_along]
            await map_together(self._run, reads, at_once)
        if query.top_k:  # Last and alone: in a step with a read of ids, it would be spoiled.
            await self._read_top()
        await self._follow_first_choices()
        for node, known in result.logprobs.items():
            result.best.setdefault(node, max(known.items(), key=lambda pair: pair[1]))
        return result

    async def _run(self, read: Read) -> None:
        trie, lineage = self._trie, self._trie.lineage(read.node)
        prompt = self._query.context + [trie.tokens[node] for node in lineage]
        wanted: dict[str, Any] = {"logprob_token_ids": read.ids}
        if child := self._pairs.pop(read.node, None):
            wanted = {
                "logprob_token_ids": list({*read.ids, *child.ids}),
                "allowed_token_ids": [trie.tokens[child.node]],
                "max_tokens": 2,
            }
        elif read.whole_path:
            wanted["prompt_logprobs"] = 1
        answer = await self._ask(prompt, wanted)
        self._record(read.node, answer.steps[0], read.ids, greedy=not child)
        if child:
            if answer.tokens != [trie.tokens[child.node]] * 2:
                raise unusable("did not return the token that was forced")
            self._record(child.node, answer.steps[-1], child.ids, greedy=False)
        elif read.whole_path:
            if len(answer.prompt) != len(prompt):
                raise unusable("gave no prompt logprobs")
            for node, position in zip(lineage, answer.prompt[-len(lineage) :], strict=True):
                self._record(trie.parents[node], position, [trie.tokens[node]])

    async def _follow_first_choices(self) -> None:
        """Reads the first choice again wherever the model's first choices lead to a pair."""
        result, trie, unread = self._result, self._trie, set(self._query.unsettled())
        # Below a settled node, it is not known here whether they do.
        nodes = [n for n in unread if n in result.logprobs and trie.parents[n] not in unread]
        while nodes:
            if (node := nodes.pop()) not in result.best:
                await self._run(Read(node, self._query.wanted(node)))
            known, best = result.logprobs[node], result.best[node][1]
            children = trie.children[node].items()
            nodes += [child for token, child in children if child and known[token] >= best]

    async def _read_top(self) -> None:
        prompt, count = self._query.context, self._query.top_k
        try:
            top = (await self._ask(prompt, {"logprobs": count})).steps[0]
        except InvalidRequest as error:
            if "logprobs" not in error.message:
                raise
            raise InvalidRequest(
                f"`top_logprobs` is more than the upstream's --max-logprobs. {error.message}",
                param="top_logprobs",
            ) from None
        if sum(value > FLOOR for value in top.values()) < count:
            # On the V1 runner, anyone's read of ids in the same step replaces the list with
            # padding. Prompt logprobs are safe from that, but skip the cache.
            answer = await self._ask([*prompt, prompt[-1]], {"prompt_logprobs": count})
            top = answer.prompt[-1] if answer.prompt else {}
        ranked = sorted(top, key=top.__getitem__, reverse=True)[:count]
        self._record(0, top, ranked)
        self._result.top = [(token, self._result.logprobs[0][token]) for token in ranked]

    async def _ask(self, prompt: list[int], wanted: dict[str, Any]) -> VllmAnswer:
        result = self._result
        answer = await self._complete(prompt, self._query.cache_salt, wanted)
        if (cached := answer.cached) is None:
            # By the plan, each read after the first follows one that filled its blocks.
            cached = self._cache.usable(prompt) if result.computed_tokens else self._cached
            cached = 0 if "prompt_logprobs" in wanted else cached
        if not result.computed_tokens:  # Later reads hit what this query itself computed.
            result.cached_tokens = min(cached, len(self._query.context))
        result.computed_tokens += len(prompt) - cached + len(answer.steps) - 1
        return answer

    def _record(
        self, node: int, position: dict[int, float], ids: list[int], greedy: bool = True
    ) -> None:
        """If `greedy`, the position holds the model's first choice."""
        if not position or not position.keys() >= set(ids):
            raise unusable(
                "did not return the tokens that were asked for. It may give only its likeliest "
                "tokens, which cannot be exact: scorer needs a vLLM that has `logprob_token_ids`"
            )
        known = self._result.logprobs.setdefault(node, {})
        best = max(position, key=position.__getitem__)
        for token in (*ids, best):
            if position[token] <= FLOOR:
                raise too_unlikely(token)
            known.setdefault(token, position[token])
        if greedy:  # Reads of one node differ by rounding. Keep the value that is reported.
            self._result.best.setdefault(node, (best, known[best]))


def pair_up(trie: Trie, reads: list[Read]) -> dict[int, Read]:
    """For each node whose request also reads a child, that child's read.

    Each request computes the last partial block again, which is most of its cost. One that is
    forced to generate a child's token, and then one more, reads that child for a single token. It
    cannot tell the model's own first choice at either node, so the root is never paired. Going up
    from the leaves finds the most pairs."""
    counts = Counter(read.node for read in reads)
    free = {r.node: r for r in reads if r.node and counts[r.node] == 1 and not r.whole_path}
    pairs = {}
    for node in sorted(free, reverse=True):
        parent = free.get(trie.parents[node])
        if parent and node in free and len({*parent.ids, *free[node].ids}) <= MAX_IDS_PER_READ:
            pairs[parent.node] = free.pop(node)
            del free[parent.node]
    return pairs
