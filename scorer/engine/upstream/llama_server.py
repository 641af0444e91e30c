"""Reads llama.cpp's server, which has neither prompt logprobs nor chosen ids.

Its cache is exact to the token, so a depth-first walk computes one token for each request, and
nearly every node takes one or two:

1. Force one wanted token. The reply has its raw logprob, and those of the likeliest tokens.
2. For any still missing, raise them all and one known token by a logit bias, and ask for the
   probabilities after sampling. Their ratios to the known token's are still the model's own.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct, field

from scorer.engine.interface import ProxyRequest, Query, QueryResult
from scorer.engine.upstream.dialect import ModelCards, Served, too_unlikely
from scorer.engine.upstream.link import Link, unusable
from scorer.engine.upstream.llama_slots import Slots
from scorer.errors import InvalidRequest, quoted
from scorer.text.tokenizer import Tokenizer, any_of

_NODES_A_TURN = 256  # Then others may read, which can cost this query its context again.
_FEW, _MANY = 16, 512  # The likeliest tokens asked for, when one is wanted and when several are.
_LIFT = 500.0  # Above every other logit, and small enough to keep five decimals.
_LEAD = 25.0  # Of the known token over the missing ones, so that it is the one sampled.
_CEILINGS = 4  # Each reaches about 60 lower than the one before.
_IGNORED = ("echo", "stop_token_ids", "allowed_token_ids", "structured_outputs")  # In silence.
_PLAIN = {  # Whatever defaults the server was started with.
    "n_predict": 1,
    "samplers": ["top_k"],
    "mirostat": 0,
    "ignore_eos": False,
    "stop": [],
    "seed": 0,
    "backend_sampling": False,
    "n_cache_reuse": 0,  # Shifting cached chunks into place would change the values.
    "response_fields": ["completion_probabilities", "timings/prompt_n"],
}
SMALLEST = 1e-37  # The server takes logs of float32 probabilities, which lose digits below this.


class Sampled(Struct):
    id: int
    logprob: float | None = None
    prob: float = 0.0
    top_logprobs: "list[Sampled]" = []
    top_probs: "list[Sampled]" = []

    @property
    def raw(self) -> float:
        """The logprob, or minus infinity where the server's is a floor or too coarse."""
        if self.logprob is None or self.logprob < math.log(SMALLEST):
            return -math.inf
        return self.logprob


class OneToken(Struct):
    computed: int = field(name="timings/prompt_n")
    completion_probabilities: list[Sampled] = []


class _Generation(Struct):
    n_ctx: int


class Props(Struct):
    default_generation_settings: _Generation
    total_slots: int
    model_path: str = ""
    media_marker: str = ""  # Random at each start.


class LlamaServer:
    title = "llama-server"
    repeats_prefill = True

    def __init__(self, link: Link) -> None:
        self._link = link
        self._slots = Slots()

    async def describe(self) -> Served:
        cards = (await self._link.get("/v1/models", ModelCards)).data
        meta = (cards[0].meta if len(cards) == 1 else None) or {}
        if not all(meta.get(name) for name in ("n_vocab", "n_params", "size")):
            raise unusable("does not hold exactly one model. Start llama-server with -m or -hf")
        props = await self._link.get("/props", Props)
        return Served(
            cards[0].id,
            f"{meta['n_params']:,} weights in {meta['size']:,} bytes",
            props.model_path,
            props.default_generation_settings.n_ctx,
            meta["n_vocab"],
            f"gguf {8 * meta['size'] / meta['n_params']:.3g}-bit",
            props.media_marker,
        )

    async def tokenize(self, text: str, *, with_bos: bool = False) -> list[int]:
        body = {"content": text, "add_special": with_bos}
        return (await self._link.post("/tokenize", body, dict[str, list[int]])).get("tokens", [])

    async def detokenize(self, ids: list[int]) -> str:
        reply = await self._link.post("/detokenize", {"tokens": ids}, dict[str, str])
        return reply.get("content", "")

    async def prepare(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.hf.added_tokens_decoder.values()
        self._special = any_of(token.content for token in added if token.special)
        self._any_whole = tokenizer.encode("a")[-1]
        self._slots.reset((await self._link.get("/props", Props)).total_slots)

    async def read(self, query: Query) -> QueryResult:
        result, nodes = QueryResult(path="upstream"), query.unsettled()
        for start in range(0, len(nodes), _NODES_A_TURN):
            async with self._slots.turns.take():
                for node in nodes[start : start + _NODES_A_TURN]:
                    await self._read_node(query, node, result)
        return result

    async def _read_node(self, query: Query, node: int, result: QueryResult) -> None:
        prompt = query.context + [query.trie.tokens[each] for each in query.trie.lineage(node)]
        wanted, top_k = query.wanted(node), 0 if node else query.top_k
        forced = next(filter(self._is_whole, wanted), self._any_whole)
        count = max(top_k, _MANY if len(wanted) > 1 else _FEW)
        token, computed = await self._sample(prompt, query.cache_salt, {forced: _LIFT}, count)
        result.computed_tokens += computed
        if not node:
            result.cached_tokens = len(prompt) - computed
        top = [(each.id, each.raw) for each in token.top_logprobs]
        if not top:
            raise unusable("gave no logprobs")
        known = {each: value for each, value in (*top, (forced, token.raw)) if value > -math.inf}
        needed = list(dict.fromkeys((*wanted, *dict(top[:top_k]))))
        ceiling = max(top[-1][1], math.log(SMALLEST))
        for _ in range(_CEILINGS):
            if missing := [each for each in needed if each not in known]:
                found, computed = await self._compare(
                    prompt, query.cache_salt, missing, known, ceiling
                )
                known |= found
                result.computed_tokens += computed
                ceiling += _LEAD + math.log(SMALLEST)
        if lost := [each for each in needed if each not in known]:
            raise too_unlikely(lost[0])
        result.logprobs[node] = {each: known[each] for each in wanted}
        result.best[node] = top[0]
        if top_k:
            result.top = [(each, known[each]) for each, _ in top[:top_k]]

    async def _compare(
        self, prompt: list[int], salt: str, ids: list[int], known: dict[int, float], ceiling: float
    ) -> tuple[dict[int, float], int]:
        """The logprobs of those `ids` that are not too far below `ceiling`, which none exceeds."""
        anchor = next(filter(self._is_whole, known), None)
        if anchor is None:
            return {}, 0
        level = ceiling + _LEAD  # The anchor's logprob, as it is made to seem.
        bias = dict.fromkeys(ids, _LIFT) | {anchor: _LIFT + level - known[anchor]}
        token, computed = await self._sample(prompt, salt, bias, len(bias), raw=False)
        shares = {each.id: each.prob for each in token.top_probs if each.prob >= SMALLEST}
        if anchor not in shares:
            raise unusable("gave no probabilities after sampling")
        found = {i: level + math.log(shares[i] / shares[anchor]) for i in ids if i in shares}
        return found, computed

    async def _sample(
        self, prompt: list[int], salt: str, bias: dict[int, float], count: int, raw: bool = True
    ) -> tuple[Sampled, int]:
        """The last token in `bias` must be the one that comes back."""
        body = _PLAIN | {
            "prompt": prompt,
            "logit_bias": list(bias.items()),
            "top_k": len(bias),
            "n_probs": count,
            "post_sampling_probs": not raw,
        }
        async with self._slots.result(prompt, salt) as caching:
            reply = await self._link.post("/completion", body | caching, OneToken)
        if [token.id for token in reply.completion_probabilities] != list(bias)[-1:]:
            raise unusable("did not return the token that was forced")
        return reply.completion_probabilities[0], reply.computed

    def _is_whole(self, token: int) -> bool:
        """The server fails, or leaves out the logprobs, if it samples a part of a character."""
        spelled = self._tokenizer.token_bytes(token)
        return bool(spelled) and spelled.decode(errors="ignore").encode() == spelled

    async def read_another_way(self, context: list[int], token: int) -> list[float]:
        other = self._any_whole
        async with self._slots.turns.take():
            forced, _ = await self._sample(context, "", {other: _LIFT}, 1)
            found, _ = await self._compare(context, "", [token], {other: forced.raw}, 0.0)
        return [found.get(token, -math.inf)]

    @asynccontextmanager
    async def generating(self, request: ProxyRequest) -> AsyncIterator[dict[str, Any]]:
        body = dict(request.body)
        self._refuse_control_tokens(body.get("messages", []))
        for name in _IGNORED:
            if body.get(name):
                raise InvalidRequest(f"The upstream, llama-server, has no `{name}`.", param=name)
        if isinstance(body.get("tool_choice"), dict):
            raise InvalidRequest(
                'The upstream, llama-server, cannot name tools in `tool_choice`. Send "required", '
                "with only those in `tools`.",
                param="tool_choice",
            )
        if "repetition_penalty" in body:
            body["repeat_penalty"] = body.pop("repetition_penalty")
        several = len(request.prompts) > 1 or body.get("n", 1) > 1
        async with self._slots.generating(request.cache_salt, several) as caching:
            yield body | caching

    def _refuse_control_tokens(self, messages: list[dict[str, Any]]) -> None:
        """The server encodes a chat itself, and would let a message's text end its turn."""
        for index, message in enumerate(messages):
            if found := self._special.search(message["content"]):
                raise InvalidRequest(
                    f"`messages[{index}]` spells {quoted(found[0])}, which the upstream, "
                    "llama-server, would read as a control token. Remove it.",
                    param=f"messages[{index}].content",
                )
