"""/v1/score and /v1/score/batch."""

from typing import Any

from scorer.api import BatchReply, BatchRequest, Score, ScoreRequest
from scorer.concurrency import map_together
from scorer.errors import ErrorReply, InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.server.endpoint import Endpoint
from scorer.server.service import Service
from scorer.wire import convert


async def score(service: Service, request: ScoreRequest) -> Score:
    """The probability of each candidate after a prompt."""
    service.check_model(request.model)
    return await service.scorer.score(request)


async def score_batch(service: Service, body: Any) -> BatchReply:
    """Many score requests at once. A bad item gets an error in its place."""
    items, limit = convert(body, BatchRequest).items, service.settings.max_batch_items
    if len(items) > limit:
        raise InvalidRequest(
            f"`items` has {len(items):,} entries; the limit is {limit:,} (--max-batch-items).",
            param="items",
            code="too_many_items",
        )
    defaults = {name: value for name, value in body.items() if name != "items"}

    async def score_item(item: Any) -> Score | ErrorReply:
        try:
            return await score(
                service, convert(defaults | item if isinstance(item, dict) else item, ScoreRequest)
            )
        except (Overloaded, Unavailable):
            raise  # Not this item's fault: the client should send the batch again.
        except ScorerError as error:
            return error.reply()

    return BatchReply("list", await map_together(score_item, items))


ENDPOINTS = [
    Endpoint("/v1/score", score, ScoreRequest, Score),
    Endpoint("/v1/score/batch", score_batch, BatchRequest, BatchReply, unchecked_body=True),
]
