"""/v1/score and /v1/score/batch."""

from typing import Any

from scorer.api import BatchReply, BatchRequest, Score, ScoreRequest
from scorer.concurrency import map_together
from scorer.errors import ErrorReply, InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.server.endpoint import Endpoint
from scorer.server.service import Service
from scorer.tasks.library import find_task
from scorer.tasks.run import run_task
from scorer.wire import convert


async def score(service: Service, body: Any) -> Score:
    """The probability of each candidate after a prompt."""
    request = convert(body, ScoreRequest)
    service.check_model(request.model)
    if request.task is not None:
        sent = [name for name, value in body.items() if value is not None]
        return await run_task(service.scorer, find_task(service.tasks, request.task), request, sent)
    if request.input is not None:
        raise InvalidRequest("`input` has no meaning without `task`.", param="input")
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
            return await score(service, defaults | item if isinstance(item, dict) else item)
        except (Overloaded, Unavailable):
            raise  # Not this item's fault: the client should send the batch again.
        except ScorerError as error:
            return error.reply()

    return BatchReply("list", await map_together(score_item, items))


ENDPOINTS = [
    Endpoint("/v1/score", score, ScoreRequest, Score, unchecked_body=True),
    Endpoint("/v1/score/batch", score_batch, BatchRequest, BatchReply, unchecked_body=True),
]
