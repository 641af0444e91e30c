"""The portable path: reads a query through vLLM's scheduler and sampling parameters."""

from contextlib import aclosing
from typing import Any

from vllm import SamplingParams

from scorer.engine.interface import Query, QueryResult
from scorer.engine.portable_plan import Read, plan_reads
from scorer.engine.priority import PriorityGate, PriorityPolicy
from scorer.engine.vllm.connection import Connection
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.runtime.trace import current_trace

# vLLM serves first come, first served: a large query must not put thousands of reads ahead of
# everyone else. It keeps about one pass of tokens there at a time.
_MAX_READS_AT_ONCE = 128


class PortablePath:
    def __init__(self, connection: Connection, cache_unit: int | None, pass_tokens: int) -> None:
        self._connection = connection
        self._cache_unit = cache_unit
        self._pass_tokens = pass_tokens
        self.policy = PriorityPolicy(pass_tokens)
        self._gate = PriorityGate(self.policy)

    def probably_cached(self, query: Query) -> int:
        if self._cache_unit is None:
            return 0
        shared = self._connection.recent.shared(query.context, query.cache_salt)
        shared = min(shared, len(query.context) - 1)
        return shared - shared % self._cache_unit

    async def read(self, query: Query) -> QueryResult:
        result = QueryResult(cached_tokens=len(query.context), path="portable")
        cached = self.probably_cached(query)
        self._connection.recent.add(query.context, query.cache_salt)
        with current_trace().stage("engine"):
            await self._run_plan(query, cached, result)
        return result

    async def _run_plan(self, query: Query, cached: int, result: QueryResult) -> None:
        waves = await run_in_thread(
            lambda: plan_reads(query, self._cache_unit, cached), tokens=4 * len(query.trie)
        )
        if self._cache_unit and query.low_priority and not waves[0][-1].whole_path:
            await self._prefill_in_chunks(query, self._cache_unit, cached, result)
        for wave in waves:
            await self._run_wave(query, wave, result)

    async def _prefill_in_chunks(
        self, query: Query, unit: int, cached: int, result: QueryResult
    ) -> None:
        """vLLM would fill its passes with a long context, whoever else is waiting."""
        step = max(self.policy.chunk_tokens // unit, 1) * unit
        for stop in range(cached + step, len(query.context) - unit, step):
            if self.policy.crowded:
                await self._generate(query.context[: stop + 1], query, result)

    async def _run_wave(self, query: Query, wave: list[Read], result: QueryResult) -> None:
        cached = self._cache_unit and not wave[-1].whole_path
        tokens_each = self._cache_unit if cached else len(query.context)
        at_once = min(_MAX_READS_AT_ONCE, 2 * self._pass_tokens // (tokens_each or 1) + 1)
        await map_together(lambda read: self._run_read(query, read, result), wave, at_once)

    async def _run_read(self, query: Query, read: Read, result: QueryResult) -> None:
        trie = query.trie
        lineage = trie.lineage(read.node)
        output = await self._generate(
            query.context + [trie.tokens[node] for node in lineage],
            query,
            result,
            logprob_token_ids=read.ids or None,
            logprobs=read.top_k or None,
            prompt_logprobs=1 if read.whole_path else None,
        )
        if not (read.ids or read.top_k):
            return  # It was only sent to keep its state in the cache.
        ranked = _record(result, read.node, output.outputs[0].logprobs[0])
        if read.top_k:
            result.top = ranked[: read.top_k]
        if read.whole_path:
            for node, position in zip(
                lineage, output.prompt_logprobs[-len(lineage) :], strict=True
            ):
                _record(result, trie.parents[node], position)

    async def _generate(
        self, prompt: list[int], query: Query, result: QueryResult, **wanted: Any
    ) -> Any:
        # vLLM insists on one output token. Greedy, it tells us the model's first choice.
        params = SamplingParams(max_tokens=1, temperature=0, detokenize=False, **wanted)
        # Only a read that follows its query's first is known to be short.
        is_short = self._cache_unit and result.logprobs and not wanted.get("prompt_logprobs")
        tokens = (self._cache_unit or 0) if is_short else len(prompt)
        stream = self._connection.generate(
            prompt, params, query.cache_salt, priority=int(query.low_priority)
        )
        async with self._gate.turn(query.low_priority, tokens), aclosing(stream):
            output = [output async for output in stream][-1]
        cached = output.num_cached_tokens or 0
        if not result.computed_tokens:  # Later reads hit what this query itself computed.
            result.cached_tokens = min(cached, result.cached_tokens)
        result.computed_tokens += len(prompt) - cached
        return output


def _record(result: QueryResult, node: int, position: dict[int, Any]) -> list[tuple[int, float]]:
    ranked = sorted(
        ((token, entry.logprob) for token, entry in position.items()), key=lambda pair: -pair[1]
    )
    known = result.logprobs.setdefault(node, {})
    for token, logprob in ranked:
        known.setdefault(token, logprob)
    # Reads of one node differ by rounding. Keep the best token's value the one that is reported.
    result.best.setdefault(node, (ranked[0][0], known[ranked[0][0]]))
    return ranked
