"""The OpenAPI document. `python -m scorer.server.openapi` prints it.

Built from msgspec's schemas, because Litestar's own leave out some of the constraints.
"""

import inspect
import json
from importlib.metadata import version
from typing import Any

import msgspec

from scorer.server.endpoint import Endpoint
from scorer.server.routes import all_endpoints


def document(endpoints: list[Endpoint]) -> dict[str, Any]:
    listed = sorted((e for e in endpoints if e.reply), key=lambda endpoint: endpoint.path)
    kinds = list(
        dict.fromkeys(
            k for e in listed for k in (e.request, e.reply, e.event, e.errors.schema) if k
        )
    )
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, references, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {"title": "scorer", "version": version("scorer")},
        "paths": {e.path: {"post" if e.request else "get": _operation(e, schemas)} for e in listed},
        "components": {
            "schemas": dict(sorted(components.items())),
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    content = {endpoint.media_type: {"schema": schemas[endpoint.reply]}}
    if endpoint.event:
        content["text/event-stream"] = {
            "schema": {"type": "string"},
            "x-event": schemas[endpoint.event],
        }
    error = {"application/json": {"schema": schemas[endpoint.errors.schema]}}
    operation: dict[str, Any] = {
        "operationId": endpoint.handle.__name__,
        "summary": " ".join((inspect.getdoc(endpoint.handle) or "").split()),
        "responses": {
            "200": {"description": "Success", "content": content},
            "4XX": {"description": "The request was refused", "content": error},
            "5XX": {"description": "The engine failed, or the deadline passed", "content": error},
        },
    }
    if endpoint.request:
        body = {"application/json": {"schema": schemas[endpoint.request]}}
        operation["requestBody"] = {"required": True, "content": body}
    if not endpoint.public:
        operation["security"] = [{}, {"apiKey": []}]
    return operation


if __name__ == "__main__":
    print(json.dumps(document(all_endpoints()), indent=1))
