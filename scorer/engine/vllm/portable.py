"""The portable path: reads a query through vLLM's scheduler and sampling parameters."""

from contextlib import aclosing
from typing import Any

from vllm import SamplingParams

from scorer.concurrency import map_together, off_loop
from scorer.engine.interface import Query, Reading
from scorer.engine.portable_plan import Read, plan_reads
from scorer.engine.right_of_way import RightOfWay, Turnstile
from scorer.engine.vllm.connection import Connection
from scorer.trace import current_trace

# vLLM serves first come, first served: a large query must not put thousands of reads ahead of
# everyone else. It keeps about one pass of tokens there at a time.
_MAX_READS_AT_ONCE = 128


class PortablePath:
    def __init__(self, connection: Connection, cache_unit: int | None, pass_tokens: int) -> None:
        self._connection = connection
        self._cache_unit = cache_unit
        self._pass_tokens = pass_tokens
        self.way = RightOfWay(pass_tokens)
        self._turnstile = Turnstile(self.way)

    def probably_cached(self, query: Query) -> int:
        if self._cache_unit is None:
            return 0
        shared = self._connection.recent.shared(query.context, query.cache_salt)
        shared = min(shared, len(query.context) - 1)
        return shared - shared % self._cache_unit

    async def read(self, query: Query) -> Reading:
        reading = Reading(cached_tokens=len(query.context), path="portable")
        cached = self.probably_cached(query)
        self._connection.recent.add(query.context, query.cache_salt)
        with current_trace().stage("engine"):
            await self._run_plan(query, cached, reading)
        return reading

    async def _run_plan(self, query: Query, cached: int, reading: Reading) -> None:
        waves = await off_loop(
            lambda: plan_reads(query, self._cache_unit, cached), tokens=4 * len(query.trie)
        )
        if self._cache_unit and query.gives_way and not waves[0][-1].whole_path:
            await self._prefill_in_helpings(query, self._cache_unit, cached, reading)
        for wave in waves:
            await self._run_wave(query, wave, reading)

    async def _prefill_in_helpings(
        self, query: Query, unit: int, cached: int, reading: Reading
    ) -> None:
        """vLLM would fill its passes with a long context, whoever else is waiting."""
        step = max(self.way.helping // unit, 1) * unit
        for stop in range(cached + step, len(query.context) - unit, step):
            if self.way.crowded:
                await self._generate(query.context[: stop + 1], query, reading)

    async def _run_wave(self, query: Query, wave: list[Read], reading: Reading) -> None:
        cached = self._cache_unit and not wave[-1].whole_path
        tokens_each = self._cache_unit if cached else len(query.context)
        at_once = min(_MAX_READS_AT_ONCE, 2 * self._pass_tokens // (tokens_each or 1) + 1)
        await map_together(lambda read: self._run_read(query, read, reading), wave, at_once)

    async def _run_read(self, query: Query, read: Read, reading: Reading) -> None:
        trie = query.trie
        lineage = trie.lineage(read.node)
        output = await self._generate(
            query.context + [trie.tokens[node] for node in lineage],
            query,
            reading,
            logprob_token_ids=read.ids or None,
            logprobs=read.top_k or None,
            prompt_logprobs=1 if read.whole_path else None,
        )
        if not (read.ids or read.top_k):
            return  # It was only sent to keep its state in the cache.
        ranked = _record(reading, read.node, output.outputs[0].logprobs[0])
        if read.top_k:
            reading.top = ranked[: read.top_k]
        if read.whole_path:
            for node, position in zip(
                lineage, output.prompt_logprobs[-len(lineage) :], strict=True
            ):
                _record(reading, trie.parents[node], position)

    async def _generate(
        self, prompt: list[int], query: Query, reading: Reading, **wanted: Any
    ) -> Any:
        # vLLM insists on one output token. Greedy, it tells us the model's first choice.
        params = SamplingParams(max_tokens=1, temperature=0, detokenize=False, **wanted)
        # Only a read that follows its query's first is known to be short.
        is_short = self._cache_unit and reading.logprobs and not wanted.get("prompt_logprobs")
        tokens = (self._cache_unit or 0) if is_short else len(prompt)
        stream = self._connection.generate(
            prompt, params, query.cache_salt, priority=int(query.gives_way)
        )
        async with self._turnstile.turn(query.gives_way, tokens), aclosing(stream):
            output = [output async for output in stream][-1]
        cached = output.num_cached_tokens or 0
        if not reading.computed_tokens:  # Later reads hit what this query itself computed.
            reading.cached_tokens = min(cached, reading.cached_tokens)
        reading.computed_tokens += len(prompt) - cached
        return output


def _record(reading: Reading, node: int, position: dict[int, Any]) -> list[tuple[int, float]]:
    ranked = sorted(
        ((token, entry.logprob) for token, entry in position.items()), key=lambda pair: -pair[1]
    )
    known = reading.logprobs.setdefault(node, {})
    for token, logprob in ranked:
        known.setdefault(token, logprob)
    # Reads of one node differ by rounding. Keep the best token's value the one that is reported.
    reading.best.setdefault(node, (ranked[0][0], known[ranked[0][0]]))
    return ranked
