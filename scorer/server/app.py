"""Assembles the Litestar application."""

from litestar import Litestar
from litestar.config.cors import CORSConfig
from litestar.di import Provide
from litestar.types import ASGIApp

from scorer.server import observe, pages
from scorer.server.access import Access
from scorer.server.failures import error_response
from scorer.server.gate import Gate
from scorer.server.handlers import decode_body
from scorer.server.routes import API
from scorer.server.service import Service


def create_app(service: Service, access: Access) -> ASGIApp:
    origins = list(service.settings.cors_origin)
    exposed = ["x-request-id", "server-timing", "retry-after"]
    admission = service.model.admission
    observe.QUEUED_TOKENS.set_function(lambda: admission.tokens.total)
    app = Litestar(
        [*API, *pages.HANDLERS],
        dependencies={
            "service": Provide(lambda: service, sync_to_thread=False),
            "asked": Provide(decode_body),
        },
        middleware=[Gate(service.settings, access, admission).middleware],
        exception_handlers={Exception: error_response},
        cors_config=CORSConfig(allow_origins=origins, expose_headers=exposed) if origins else None,
        openapi_config=None,
        logging_config=None,
    )
    return observe.observed(app, {route.path for route in app.routes})
