"""What differs between the kinds of server."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from scorer.engine.interface import ProxyRequest, Query, QueryResult
from scorer.errors import ScorerError
from scorer.text.tokenizer import Tokenizer

FLOOR = -9999.0  # vLLM's. llama-server's is lower.


class ModelCard(Struct):
    """An entry of /v1/models, with the fields that either server adds."""

    id: str
    owned_by: str = ""
    root: str | None = None
    max_model_len: int | None = None
    meta: dict[str, Any] | None = None


class ModelCards(Struct):
    data: list[ModelCard]


@dataclass(frozen=True)
class Served:
    """What a server says of its model."""

    name: str
    build: str  # Whatever else it tells that another model would change.
    source: str  # The Hugging Face name or the path that it was loaded from.
    max_tokens: int
    vocab_size: int | None = None
    precision: str = "unknown"
    run: str = ""  # Changes at each start, on a server that can restart between two looks at it.


class Dialect(Protocol):
    title: str
    repeats_prefill: bool  # Whether a whole reply begins with the message that it continues.

    async def describe(self) -> Served:
        """Quick, and raises unless the server says that it is well."""

    async def tokenize(self, text: str, *, with_bos: bool = False) -> list[int]: ...

    async def detokenize(self, ids: list[int]) -> str: ...

    async def prepare(self, tokenizer: Tokenizer) -> None:
        """Comes before the first read, and again after the server may have restarted."""

    async def read(self, query: Query) -> QueryResult: ...

    async def read_another_way(self, context: list[int], token: int) -> list[float]:
        """The token's logprob by each other way that `read` has, and under a logit bias."""

    def generating(self, request: ProxyRequest) -> AbstractAsyncContextManager[dict[str, Any]]:
        """The body of a request as this server takes it, for as long as it runs."""


def too_unlikely(token: int) -> ScorerError:
    """JSON has no minus infinity, so both servers write a floor value. It is never a logprob."""
    return ScorerError(
        f"The upstream has only a floor value for the token id {token} here, not its logprob.",
        code="non_finite_logprob",
    )
