"""What is loaded, whether it works, and how busy it is."""

import time
from typing import Any, Literal

from msgspec import Struct
from prometheus_client import generate_latest

from scorer.errors import Unavailable
from scorer.server import openapi
from scorer.server.endpoint import Endpoint
from scorer.server.routes import all_endpoints
from scorer.server.service import Service

_STARTED = time.time()


class OpenAIModel(Struct):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int


class TypeSafeModel(Struct):
    name: str
    description: str
    release_date: str


class ModelList(Struct):
    object: Literal["list"]
    data: list[OpenAIModel]
    models: list[TypeSafeModel]


class Health(Struct):
    status: Literal["ok"]


async def models(service: Service) -> ModelList:
    """The loaded model, in OpenAI's shape and in TypeSafe's."""
    name = service.engine.model_name
    return ModelList(
        "list",
        [OpenAIModel(name, "model", int(_STARTED), "scorer", service.engine.max_model_len)],
        [TypeSafeModel(name, "Served by scorer", time.strftime("%Y-%m-%d", time.gmtime(_STARTED)))],
    )


async def health(service: Service) -> Health:
    """200 only while the engine can score."""
    if not service.engine.connection.alive:
        raise Unavailable("The model's engine has stopped.", code="engine_dead")
    return Health("ok")


async def metrics(service: Service) -> bytes:
    """Prometheus metrics: scorer's and vLLM's."""
    return generate_latest()


async def openapi_document(service: Service) -> dict[str, Any]:
    return openapi.document(all_endpoints())


ENDPOINTS = [
    Endpoint("/v1/models", models, reply=ModelList),
    Endpoint("/health", health, reply=Health, public=True),
    Endpoint("/metrics", metrics, reply=str, media_type="text/plain"),
    Endpoint("/openapi.json", openapi_document, public=True),
]
