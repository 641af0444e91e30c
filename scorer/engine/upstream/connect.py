"""Tells what kind of server an upstream is, checks it, and explains a refusal."""

import asyncio
import importlib.util
import logging

from scorer.engine.interface import ModelInfo
from scorer.engine.upstream.checks import sample_logprobs
from scorer.engine.upstream.dialect import Dialect, ModelCard, ModelCards
from scorer.engine.upstream.engine import UpstreamEngine
from scorer.engine.upstream.link import LOADING, UNREACHABLE, Link, unusable
from scorer.engine.upstream.llama_server import LlamaServer
from scorer.engine.upstream.monitor import Monitor
from scorer.engine.upstream.vllm_server import VllmServer
from scorer.engine.upstream.vocabulary import find_tokenizer
from scorer.errors import ScorerError, Unavailable
from scorer.settings import Settings

log = logging.getLogger(__name__)

_BUILT_IN_ONLY = ("dtype", "tool_call_parser", "no_tree_pass", "pass_tokens", "tree_cache_tokens")


async def connect(url: str, settings: Settings) -> UpstreamEngine:
    given = [f"--{name.replace('_', '-')}" for name in _BUILT_IN_ONLY if getattr(settings, name)]
    if given := given + list(settings.vllm_args):
        raise ScorerError(
            f"{given[0].partition('=')[0]} has no meaning with --upstream, which loads no model. "
            "Leave it out, or set it on that server."
        )
    if importlib.util.find_spec("transformers") is None:
        raise ScorerError(
            "--upstream needs scorer's `upstream` extra. In scorer's checkout, run: "
            'pip install ".[upstream]"'
        )
    link = Link(url, settings.upstream_api_key, settings.upstream_timeout)
    try:
        return await _open(link, settings)
    except ScorerError as error:
        await link.close()
        if error.code is None:
            raise
        hint = " Start that server first." if error.code == UNREACHABLE else ""
        raise ScorerError(f"Cannot score on {link.address}. {error.message}{hint}") from error


async def _open(link: Link, settings: Settings) -> UpstreamEngine:
    card = _chosen(await _cards(link, settings.upstream_timeout), settings.model)
    server: Dialect
    if card.owned_by == "llamacpp":
        server = LlamaServer(link)
    elif card.owned_by == "vllm":
        server = VllmServer(link, card.id, settings.upstream_max_reads)
    else:
        raise unusable(
            "is neither vLLM's server nor llama-server. OpenAI's API alone gives the logprobs of "
            "only the top 20 tokens, so a score for any other candidate would be a guess"
        )
    served = await server.describe()
    tokenizer = await find_tokenizer(server, served, settings.tokenizer)
    await server.prepare(tokenizer)
    values = await sample_logprobs(server, tokenizer)
    info = ModelInfo(
        served.name,
        min(served.max_tokens, settings.max_model_len or served.max_tokens),
        served.vocab_size or len(tokenizer.hf),
        served.precision,
    )
    log.info(
        "Scoring on %s at %s: %s, for %s tokens of context",
        *(server.title, link.address, info.name, f"{info.max_tokens:,}"),
    )
    watch = Monitor(link, server, served, tokenizer, values)
    return UpstreamEngine(link, server, watch, info, tokenizer)


async def _cards(link: Link, seconds: float) -> list[ModelCard]:
    """Waits for a server that says it is still loading."""
    waited = 0
    while True:
        try:
            return (await link.get("/v1/models", ModelCards)).data
        except Unavailable as error:
            if error.code != LOADING or waited >= seconds:
                raise
            if not waited:
                log.info("Waiting. %s", error.message)
        await asyncio.sleep(1)
        waited += 1


def _chosen(cards: list[ModelCard], name: str | None) -> ModelCard:
    if not cards:
        raise unusable("lists no model")
    for card in cards:
        if name in (None, card.id):
            return card
    names = ", ".join(card.id for card in cards[:10])
    raise ScorerError(f"--model is {name}, but the upstream has only {names}")
