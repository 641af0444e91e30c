"""What a route's handler is written with.

    @post("/v1/guard")
    async def guard(service: Given[Service], asked: Given[GuardRequest]) -> GuardResult: ...

Its types and docstring also make its OpenAPI entry. The decorators take three options of ours:
`public=True` needs no API key, `errors` is an `ErrorFormat`, and `schema` documents a body that
the handler takes as `Any` and checks itself.
"""

from functools import partial
from typing import Annotated, Any, TypeVar

import litestar
import msgspec
from litestar import Request, Response
from litestar.di import Dependency
from litestar.params import SkipValidationMarker

from scorer.admission.budget import current_budget
from scorer.admission.cost import Cost
from scorer.protocol.decoding import convert
from scorer.runtime.concurrency import run_in_thread
from scorer.server.events import EventStream
from scorer.server.service import Service

T = TypeVar("T")

Given = Annotated[T, Dependency(), SkipValidationMarker()]


async def _encode_reply(response: Response[Any]) -> Response[Any]:
    """Off the loop, and against the limit: until here the reply's size was only estimated."""
    if not isinstance(response, EventStream):
        response.content = await run_in_thread(lambda: msgspec.json.encode(response.content))
        Cost(current_budget().settings).add(reply_bytes=len(response.content))
    return response


post = partial(litestar.post, status_code=200, after_request=_encode_reply)


async def decode_body(request: Request[Any, Any, Any], service: Given[Service]) -> Any:
    """Provides `asked`. Litestar's own `data` would coerce "3" to 3."""
    kind = request.route_handler.parsed_fn_signature.parameters["asked"].annotation
    value = request.scope["state"].pop("json")
    asked = value if kind is Any else await run_in_thread(lambda: convert(value, kind))
    service.model.check_name(getattr(asked, "model", None))
    return asked
