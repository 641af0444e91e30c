"""Any failure as an error reply, in its route's format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException

from scorer.errors import ErrorReply, ScorerError, for_user, quoted

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}
_CHAT = "Use POST /v1/chat/completions"
_BASE_URL = "An OpenAI client's base URL must end in /v1, once. "
# What to use in place of a route that clients of other services expect.
_ADVICE = {
    "responses": f"POST /v1/responses stores nothing, so no response can be fetched. {_BASE_URL}",
    "messages": f"There is no Messages API here. {_CHAT}, with an OpenAI client. ",
    "batches": "Run a file of requests with `scorer batch`. ",
    "rerank": "Use POST /rerank, /v1/rerank or /v2/rerank. Clients add that path to their URL. ",
    "moderations": "There is no Moderations API here. To check a text for prompt injection, use "
    'POST /v1/guard. For another rule, ask about it on POST /v1/score, with `candidates` "yes" '
    'and "no". ',
    "embeddings": "This service makes no embeddings; for those, run an embedding model with `vllm "
    "serve`. To classify or compare texts, ask about them on POST /v1/score. ",
    "chat": f"{_CHAT}. {_BASE_URL}",
    "completions": _BASE_URL,
    "models": f"GET /v1/models lists the model. {_BASE_URL}",
}


@dataclass(frozen=True)
class ErrorFormat:
    schema: Any
    render: Callable[[ScorerError], tuple[int, object]]  # The status and the body.


STANDARD_ERRORS = ErrorFormat(ErrorReply, lambda error: (error.status, error.reply()))


def error_response(request: Request[Any, Any, Any], failure: Exception) -> Response[bytes]:
    headers: dict[str, str] = {}
    if isinstance(failure, HTTPException) and failure.status_code < 500:
        where = f"{request.method} {quoted(request.scope['path'])}"
        headers |= failure.headers or {}
        first = next(
            (step for step in request.scope["path"].split("/") if step not in ("", "v1")), ""
        )
        advice = _ADVICE.get(first, "") if failure.status_code == 404 else ""
        failure = ScorerError(
            f"{failure.detail}: {where}. {advice}/docs lists the routes.",
            status=failure.status_code,
        )
    handler = request.scope.get("route_handler")
    errors = handler.opt.get("errors", STANDARD_ERRORS) if handler else STANDARD_ERRORS
    status, body = errors.render(for_user(failure))
    headers |= _ERROR_HEADERS.get(status, {})
    return Response(
        msgspec.json.encode(body),
        status_code=status,
        media_type="application/json",
        headers=headers,
    )
