"""/v1/score and /v1/score/batch."""

from typing import Any

from scorer.api import BatchReply, BatchRequest, Score, ScoreRequest
from scorer.server.handlers import Given, post
from scorer.server.service import Service


@post("/v1/score", schema=ScoreRequest)
async def score(service: Given[Service], asked: Given[Any]) -> Score:
    """The probability of each candidate after a prompt."""
    return await service.dispatcher.score(asked)


@post("/v1/score/batch", schema=BatchRequest)
async def score_batch(service: Given[Service], asked: Given[Any]) -> BatchReply:
    """Many score requests at once. A bad item gets an error in its place."""
    return await service.dispatcher.score_batch(asked)
