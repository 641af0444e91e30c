"""The playground and the API viewer. Neither loads anything from outside."""

import functools
from importlib import resources
from typing import Any

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler

from scorer.server import openapi

_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


@functools.cache
def _content(package: str, name: str) -> bytes:
    return (resources.files(package) / name).read_bytes()


def _file(path: str, package: str, name: str, media_type: str) -> HTTPRouteHandler:
    @get(path, public=True)
    async def send() -> Response[bytes]:
        return Response(
            _content(package, name),
            media_type=media_type,
            headers={"Content-Security-Policy": _POLICY},
        )

    return send


@get("/openapi.json", public=True)
async def openapi_document() -> dict[str, Any]:
    return openapi.document()


HANDLERS = [
    openapi_document,
    _file("/", "scorer.server", "pages/playground.html", "text/html"),
    _file("/docs", "scorer.server", "pages/docs.html", "text/html"),
    _file("/docs/swagger-ui.css", "swagger_ui", "static/swagger-ui.css", "text/css"),
    _file(
        "/docs/swagger-ui-bundle.js", "swagger_ui", "static/swagger-ui-bundle.js", "text/javascript"
    ),
]
