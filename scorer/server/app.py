"""Assembles the Litestar application from the endpoints."""

from typing import Any

import msgspec
from litestar import Litestar, Request, Response, route
from litestar.config.cors import CORSConfig
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp

from scorer.concurrency import off_loop
from scorer.server import metrics
from scorer.server.access import Access
from scorer.server.endpoint import Endpoint, EventStream
from scorer.server.gate import Gate
from scorer.server.observe import observed
from scorer.server.replies import error_response, stream_response
from scorer.server.routes import all_endpoints
from scorer.server.service import Service
from scorer.wire import convert, parse_json


def create_app(service: Service, access: Access) -> ASGIApp:
    endpoints = all_endpoints()
    origins = list(service.settings.cors_origin)
    exposed = ["x-request-id", "server-timing", "retry-after"]
    metrics.QUEUED_TOKENS.set_function(lambda: service.engine.backlog.tokens)
    app = Litestar(
        [_handler(service, endpoint) for endpoint in endpoints],
        middleware=[Gate(service.settings, access).middleware],
        exception_handlers={Exception: error_response},
        cors_config=CORSConfig(allow_origins=origins, expose_headers=exposed) if origins else None,
        openapi_config=None,
        logging_config=None,
    )
    return observed(app, {endpoint.path for endpoint in endpoints})


def _handler(service: Service, endpoint: Endpoint) -> HTTPRouteHandler:
    # Litestar's own binding would coerce "3" to 3, so bodies are decoded here.
    def decode(body: bytes) -> Any:
        value = parse_json(body, service.settings.max_nesting)
        return value if endpoint.unchecked_body else convert(value, endpoint.request)

    async def handle(request: Request[Any, Any, Any]) -> ASGIApp:
        if endpoint.request:
            body = request.scope["state"].pop("body")
            reply = await endpoint.handle(
                service, await off_loop(len(body) // 64, lambda: decode(body))
            )
        else:
            reply = await endpoint.handle(service)
        if isinstance(reply, EventStream):
            return stream_response(reply)
        if not isinstance(reply, Response):
            content = reply if isinstance(reply, bytes) else msgspec.json.encode(reply)
            reply = Response(content, media_type=endpoint.media_type, status_code=200)
        response: ASGIApp = reply.to_asgi_response(None, request)
        return response

    method = "POST" if endpoint.request else "GET"
    return route(endpoint.path, http_method=method, opt={"endpoint": endpoint})(handle)  # type: ignore[arg-type]
