"""Assembles the Litestar application."""

from typing import Any

from litestar import Litestar, Request
from litestar.config.cors import CORSConfig
from litestar.di import Provide
from litestar.types import ASGIApp

from scorer.server import observe, pages
from scorer.server.failures import error_response
from scorer.server.gate import Gate
from scorer.server.handlers import decode_body
from scorer.server.reloading import Current
from scorer.server.routes import API
from scorer.server.service import Service


def create_app(current: Current) -> ASGIApp:
    origins = list(current.service.settings.cors_origin)
    exposed = ["x-request-id", "server-timing", "retry-after"]
    admission = current.service.model.admission
    observe.QUEUED_TOKENS.set_function(lambda: admission.tokens.total)
    app = Litestar(
        [*API, *pages.HANDLERS],
        dependencies={
            "service": Provide(_service, sync_to_thread=False),
            "asked": Provide(decode_body),
        },
        middleware=[Gate(current).middleware],
        exception_handlers={Exception: error_response},
        cors_config=CORSConfig(allow_origins=origins, expose_headers=exposed) if origins else None,
        openapi_config=None,
        logging_config=None,
    )
    return observe.observed(app, {route.path for route in app.routes})


def _service(request: Request[Any, Any, Any]) -> Service:
    """As it was when the request passed the gate."""
    service: Service = request.scope["state"]["service"]
    return service
