"""vLLM's own server."""

import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct

from scorer.engine.interface import ProxyRequest, Query, QueryResult
from scorer.engine.upstream.dialect import FLOOR, ModelCards, Served
from scorer.engine.upstream.link import Link, Turns, unusable
from scorer.engine.upstream.vllm_reading import PrefixCache, Reader
from scorer.engine.upstream.vllm_replies import Completed, VllmAnswer
from scorer.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PLAIN = {  # Greedy, whatever the model's defaults, so that the token tells its first choice.
    "max_tokens": 1,
    "logprobs": 1,
    "ignore_eos": True,
    "temperature": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "return_tokens_as_token_ids": True,
}


class _Tokenized(Struct):
    tokens: list[int]


class _Detokenized(Struct):
    prompt: str


class VllmServer:
    title = "vLLM"
    repeats_prefill = False

    def __init__(self, link: Link, name: str, max_reads: int) -> None:
        self._link = link
        self._name = name
        self._max_reads = max_reads
        self._turns = Turns(max_reads)
        self._cache = PrefixCache(b"")

    async def describe(self) -> Served:
        await self._link.get_bytes("/health")
        cards = (await self._link.get("/v1/models", ModelCards)).data
        if not cards:
            raise unusable("lists no model")
        card = next((card for card in cards if card.id == self._name), cards[0])
        # An adapter's card has no length of its own.
        if not (length := card.max_model_len or cards[0].max_model_len):
            raise unusable("does not tell its context length")
        return Served(card.id, card.root or "", card.root or card.id, length)

    async def tokenize(self, text: str, *, with_bos: bool = False) -> list[int]:
        body = {"model": self._name, "prompt": text, "add_special_tokens": with_bos}
        return (await self._link.post("/tokenize", body, _Tokenized)).tokens

    async def detokenize(self, ids: list[int]) -> str:
        body = {"model": self._name, "tokens": ids}
        return (await self._link.post("/detokenize", body, _Detokenized)).prompt

    async def prepare(self, tokenizer: Tokenizer) -> None:
        self._cache = await PrefixCache.of(self._link)

    async def read(self, query: Query) -> QueryResult:
        return await Reader(query, self._cache, self._complete).read(self._max_reads)

    async def _complete(self, prompt: list[int], salt: str, wanted: dict[str, Any]) -> VllmAnswer:
        body = {**_PLAIN, "model": self._name, "prompt": prompt, **wanted, **_salted(salt)}
        async with self._turns.take():
            return (await self._link.post("/v1/completions", body, Completed)).answer()

    async def read_another_way(self, context: list[int], token: int) -> list[float]:
        # Under speculative decoding, which can spoil logprobs, vLLM refuses a logit bias.
        wanted = {"logprob_token_ids": [token], "logit_bias": {token: 50}}
        biased = await self._complete(context, "", wanted | {"allowed_token_ids": [token]})
        echoed = await self._complete([*context, token], "", {"prompt_logprobs": 1})
        if biased.cached is None:
            log.info(
                "`computed_tokens` and `cached_tokens` will be estimates. vLLM reports them if it "
                "runs with --enable-prompt-tokens-details."
            )
        return [each.get(token, FLOOR) for each in (biased.steps[0], (echoed.prompt or [{}])[-1])]

    @asynccontextmanager
    async def generating(self, request: ProxyRequest) -> AsyncIterator[dict[str, Any]]:
        body = dict(request.body)
        if request.top_logprobs is not None:
            body["return_tokens_as_token_ids"] = True
        if request.is_chat and request.prompts:
            # The only way to give a chat its ids. vLLM's own tokenizer may split the text wrongly.
            body["kv_transfer_params"] = {"prompt_token_ids": request.prompts[0]}
        yield body | _salted(request.cache_salt)


def _salted(salt: str) -> dict[str, str]:
    """Hashed, because vLLM limits a salt's length and characters."""
    return {"cache_salt": hashlib.sha256(salt.encode()).hexdigest()} if salt else {}
