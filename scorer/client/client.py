"""The Python client. It needs neither vLLM nor torch.

Each route is written once, as a function that describes the call. The two clients differ only in
how they wait.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

import msgspec

from scorer.client.arguments import Frame, batch_items, with_task_read
from scorer.client.transport import RETRIES, TIMEOUT, AsyncTransport, Call, Transport, error_in
from scorer.errors import ScorerError
from scorer.protocol.api import BatchReply, Score, ServedModel, Source, score_in
from scorer.protocol.guard import GuardResult
from scorer.protocol.rerank import RerankReply, RerankResult
from scorer.settings import DEFAULT_URL

Candidates = Iterable[str] | Mapping[str, str | Iterable[str]]
Items = Iterable[Mapping[str, Any]] | Frame
_Transport = TypeVar("_Transport", Transport, AsyncTransport)


class _Options(TypedDict, total=False):
    messages: Sequence[Mapping[str, Any]] | None
    mode: Literal["sequence", "first_token"]
    separator: str | None
    fallback_separator: Literal["", " "] | None
    eos: bool
    normalize: Literal["none", "tokens", "chars"]
    temperature: float
    top_logprobs: int
    top_candidates: int | None
    logprob_token_ids: Sequence[int] | None
    model: str | None
    chat_template_kwargs: Mapping[str, Any] | None
    task: str | os.PathLike[str] | Mapping[str, Any] | None
    input: Mapping[str, Any] | None
    candidate_logprobs: bool | None


class _Fields(_Options, total=False):
    prompt: str | None
    candidates: Candidates | None


class _RerankOptions(TypedDict, total=False):
    instruction: str | None
    max_tokens_per_doc: int | None
    max_tokens_per_query: int | None
    return_documents: bool | None


def _given(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    return with_task_read({name: value for name, value in fields.items() if value is not None})


def _score(prompt: str | None, candidates: Candidates | None, options: _Options) -> Call[Score]:
    body = _given({"prompt": prompt, "candidates": candidates, **options})
    return Call("/v1/score", body, score_in)


def batch_call(
    items: Iterable[Mapping[str, Any]], defaults: _Fields
) -> Call[list[Score | ScorerError]]:
    sent = list(items)

    def read(data: Any) -> list[Score | ScorerError]:
        entries = msgspec.convert(data, BatchReply).data
        if len(entries) != len(sent):
            raise ValueError("The reply does not have one entry for each item.")
        return [error_in(entry) if "error" in entry else score_in(entry) for entry in entries]

    return Call("/v1/score/batch", _given({"items": sent, **defaults}), read)


def _batch(items: Items, defaults: _Fields) -> Call[list[Score | ScorerError]]:
    listed = batch_items(items, has_task=defaults.get("task") is not None)
    return batch_call(map(with_task_read, listed), defaults)


def _guard(
    text: str, threshold: float | None, source: Source | None, redact: bool
) -> Call[GuardResult]:
    body = _given(
        {"text": text, "threshold": threshold, "source": source, "redact": redact or None}
    )
    return Call("/v1/guard", body, lambda data: msgspec.convert(data, GuardResult))


def _rerank(
    query: str, documents: Iterable[str], top_n: int | None, options: _RerankOptions
) -> Call[list[RerankResult]]:
    listed = [documents] if isinstance(documents, str) else list(documents)
    body = _given({"query": query, "documents": listed, "top_n": top_n, **options})
    return Call("/v1/rerank", body, lambda data: msgspec.convert(data, RerankReply).results)


def _served_model(data: Any) -> ServedModel:
    entry = data["data"][0]
    return ServedModel(
        str(entry["id"]), entry.get("precision") or None, entry.get("fingerprint") or ""
    )


SERVED_MODEL = Call("/v1/models", None, _served_model)


class _Base(Generic[_Transport]):
    _transport_type: type[_Transport]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        self._transport: _Transport = self._transport_type(url, api_key, timeout, retries)


class Client(_Base[Transport]):
    """Calls a scorer service. Threads may share one. Close it, or use it in a `with` block.

    A 429, 502, 503 or a proxy's 504 is tried again up to `retries` times. Every failure is a
    `ScorerError`.
    """

    _transport_type = Transport

    def score(
        self,
        prompt: str | None = None,
        candidates: Candidates | None = None,
        **options: Unpack[_Options],
    ) -> Score:
        """The probability of each candidate. The arguments are the fields of /v1/score."""
        return self._transport.send(_score(prompt, candidates, options))

    def batch(self, items: Items, **defaults: Unpack[_Fields]) -> list[Score | ScorerError]:
        """Scores `items`, or a data frame's rows, in one request. A bad item's error stands in its
        place, and is not raised."""
        return self._transport.send(_batch(items, defaults))

    def guard(
        self,
        text: str,
        threshold: float | None = None,
        *,
        source: Source | None = None,
        redact: bool = False,
    ) -> GuardResult:
        """Checks a text for prompt injection. The arguments are the fields of /v1/guard."""
        return self._transport.send(_guard(text, threshold, source, redact))

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        top_n: int | None = None,
        **options: Unpack[_RerankOptions],
    ) -> list[RerankResult]:
        """Each document's `index` and `relevance_score`, the best first."""
        return self._transport.send(_rerank(query, documents, top_n, options))

    def model_name(self) -> str:
        """The name of the model that the service has loaded."""
        return self._transport.send(SERVED_MODEL).name

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base[AsyncTransport]):
    """`Client`, for asyncio. Close it with `aclose`, or use it in an `async with` block."""

    _transport_type = AsyncTransport

    async def score(
        self,
        prompt: str | None = None,
        candidates: Candidates | None = None,
        **options: Unpack[_Options],
    ) -> Score:
        return await self._transport.send(_score(prompt, candidates, options))

    async def batch(self, items: Items, **defaults: Unpack[_Fields]) -> list[Score | ScorerError]:
        return await self._transport.send(_batch(items, defaults))

    async def guard(
        self,
        text: str,
        threshold: float | None = None,
        *,
        source: Source | None = None,
        redact: bool = False,
    ) -> GuardResult:
        return await self._transport.send(_guard(text, threshold, source, redact))

    async def rerank(
        self,
        query: str,
        documents: Iterable[str],
        top_n: int | None = None,
        **options: Unpack[_RerankOptions],
    ) -> list[RerankResult]:
        return await self._transport.send(_rerank(query, documents, top_n, options))

    async def model_name(self) -> str:
        return (await self._transport.send(SERVED_MODEL)).name

    async def aclose(self) -> None:
        await self._transport.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
