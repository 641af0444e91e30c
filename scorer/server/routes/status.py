"""What is loaded, whether it works, and how busy it is."""

import time
from typing import Literal

from litestar import get
from litestar.params import FromPath
from msgspec import Struct
from prometheus_client import generate_latest

from scorer.model import Model
from scorer.server.handlers import Given
from scorer.server.service import Service
from scorer.tasks.outline import Outline

_STARTED = time.time()


class OpenAIModel(Struct):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    precision: str
    fingerprint: str | None  # Of the weights. Null with --upstream, which does not show them.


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
    released = time.strftime("%Y-%m-%d", time.gmtime(_STARTED))
    typesafe = TypeSafeModel(service.model.name, "Served by scorer", released)
    return ModelList("list", [_entry(service.model)], [typesafe])


@get("/v1/models/{model_id:path}")
async def one_model(service: Given[Service], model_id: FromPath[str]) -> OpenAIModel:
    """The loaded model, by its name."""
    # The router gives a path one leading slash, whether or not the name has it, and no last one.
    if model_id.strip("/") != service.model.name.strip("/"):
        raise service.model.not_served(model_id.removeprefix("/"))
    return _entry(service.model)


def _entry(model: Model) -> OpenAIModel:
    precision = model.engine.info.precision
    return OpenAIModel(
        model.name, "model", int(_STARTED), "scorer", model.max_tokens, precision, model.fingerprint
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


class TaskList(Struct):
    object: Literal["list"]
    data: list[Outline]


@get("/v1/tasks")
async def tasks(service: Given[Service]) -> TaskList:
    """Each task that a request may name, without its prompt, examples and fit."""
    return TaskList("list", service.outlines)
