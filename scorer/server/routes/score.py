"""/v1/score, /v1/score/batch and /v1/score/states."""

from typing import Any

from scorer.adapters.rerank import QUERY_FIELDS
from scorer.protocol.api import (
    BareScore,
    BatchReply,
    BatchRequest,
    OutputsScore,
    Score,
    ScoreRequest,
    StatesReply,
    StatesRequest,
)
from scorer.protocol.decoding import convert
from scorer.protocol.rerank import PairReply, PairRequest
from scorer.runtime.concurrency import run_in_thread
from scorer.server.handlers import Given, post
from scorer.server.service import Service


@post("/v1/score", schema=ScoreRequest | PairRequest)
async def score(
    service: Given[Service], asked: Given[Any]
) -> Score | BareScore | OutputsScore | PairReply:
    """The probability of each candidate after a prompt. It also takes vLLM's pairs of texts."""
    if isinstance(asked, dict) and not asked.keys().isdisjoint(QUERY_FIELDS):
        pairs = await run_in_thread(lambda: convert(asked, PairRequest))
        return await service.reranker().pairs(pairs)
    return await service.dispatcher.score(asked)


@post("/v1/score/batch", schema=BatchRequest)
async def score_batch(service: Given[Service], asked: Given[Any]) -> BatchReply:
    """Many score requests at once. A bad item gets an error in its place."""
    return await service.dispatcher.score_batch(asked)


@post("/v1/score/states")
async def score_states(service: Given[Service], asked: Given[StatesRequest]) -> StatesReply:
    """The hidden states of a task's inputs, for `scorer calibrate`."""
    return await service.dispatcher.states(asked)
