"""The playground and the API viewer. Neither loads anything from outside."""

import functools
from importlib import resources
from typing import Any

from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler

from scorer.server import openapi

_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


@functools.cache
def _content(package: str, name: str) -> bytes:
    return (resources.files(package) / name).read_bytes()


def _file(path: str, package: str, name: str, media_type: str) -> HTTPRouteHandler:
    @get(path, public=True)
    async def send(request: Request[Any, Any, Any]) -> Response[bytes]:
        asked = request.scope["raw_path"].partition(b"?")[0]
        if path != "/" and (slashes := len(asked) - len(asked.rstrip(b"/"))):
            # Links are relative, to work under a proxy's prefix, and a last slash would shift them.
            location = "../" * slashes + path.rpartition("/")[2]
            return Response(b"", status_code=307, headers={"Location": location})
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
    _file("/guard", "scorer.server", "pages/guard.html", "text/html"),
    _file("/pages/style.css", "scorer.server", "pages/style.css", "text/css"),
    *(
        _file(f"/pages/{name}.js", "scorer.server", f"pages/{name}.js", "text/javascript")
        for name in ("form", "guard", "playground", "text")
    ),
    _file("/docs", "scorer.server", "pages/docs.html", "text/html"),
    _file("/docs/swagger-ui.css", "swagger_ui", "static/swagger-ui.css", "text/css"),
    _file(
        "/docs/swagger-ui-bundle.js", "swagger_ui", "static/swagger-ui-bundle.js", "text/javascript"
    ),
]
