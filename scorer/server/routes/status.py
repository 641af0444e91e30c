"""What is loaded, whether it works, and how busy it is."""

import time
from typing import Literal

from litestar import get
from msgspec import Struct
from prometheus_client import generate_latest

from scorer.server.handlers import Given
from scorer.server.service import Service

_STARTED = time.time()


class OpenAIModel(Struct):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    precision: str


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


@get("/v1/models")
async def models(service: Given[Service]) -> ModelList:
    """The loaded model, in OpenAI's shape and in TypeSafe's."""
    name = service.model.name
    return ModelList(
        "list",
        [
            OpenAIModel(
                name,
                "model",
                int(_STARTED),
                "scorer",
                service.model.max_tokens,
                service.model.engine.info.precision,
            )
        ],
        [TypeSafeModel(name, "Served by scorer", time.strftime("%Y-%m-%d", time.gmtime(_STARTED)))],
    )


@get("/health", public=True)
async def health(service: Given[Service]) -> Health:
    """200 only while the engine can score."""
    service.model.engine.check_health()
    return Health("ok")


@get("/metrics")
async def metrics() -> str:
    """Prometheus metrics: scorer's and vLLM's."""
    return generate_latest().decode()
