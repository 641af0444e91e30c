"""The Python client. It needs neither vLLM nor torch.

Each route is written once, as a function that describes the call. The two clients differ only in
how they wait.
"""

import asyncio
import itertools
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

import httpx
import msgspec

from scorer.api import BatchReply, GuardResult, Score
from scorer.errors import ErrorReply, ScorerError, Unavailable
from scorer.settings import DEFAULT_URL

T = TypeVar("T")
Candidates = Sequence[str] | Mapping[str, str | Sequence[str]]

_LONGEST_PAUSE = 60.0


class _Options(TypedDict, total=False):
    messages: Sequence[Mapping[str, Any]] | None
    mode: Literal["sequence", "first_token"]
    separator: str | None
    eos: bool
    normalize: Literal["none", "tokens", "chars"]
    temperature: float
    top_logprobs: int
    logprob_token_ids: Sequence[int] | None
    model: str | None
    chat_template_kwargs: Mapping[str, Any] | None
    task: str | Mapping[str, Any] | None
    input: Mapping[str, Any] | None


class _Fields(_Options, total=False):
    prompt: str | None
    candidates: Candidates | None


@dataclass(frozen=True)
class _Call(Generic[T]):
    path: str
    body: Mapping[str, Any] | None  # None makes it a GET.
    read: Callable[[Any], T]


def _score(prompt: str | None, candidates: Candidates | None, options: _Options) -> _Call[Score]:
    body = {"prompt": prompt, "candidates": candidates, **options}
    return _Call("/v1/score", body, lambda data: msgspec.convert(data, Score))


def _batch(
    items: Iterable[Mapping[str, Any]], defaults: _Fields
) -> _Call[list[Score | ScorerError]]:
    def read(data: Any) -> list[Score | ScorerError]:
        return [
            _error(entry) if "error" in entry else msgspec.convert(entry, Score)
            for entry in msgspec.convert(data, BatchReply).data
        ]

    return _Call("/v1/score/batch", {"items": list(items), **defaults}, read)


def _guard(text: str, threshold: float | None) -> _Call[GuardResult]:
    body = {"text": text, "threshold": threshold}
    return _Call("/v1/guard", body, lambda data: msgspec.convert(data, GuardResult))


_MODEL_NAME = _Call("/v1/models", None, lambda data: str(data["data"][0]["id"]))


def _error(data: Any, status: int | None = None) -> ScorerError:
    error = msgspec.convert(data, ErrorReply).error
    status = status or (500 if error.type == "server_error" else 400)
    return ScorerError(error.message, param=error.param, code=error.code, status=status)


_Outcome = httpx.Response | httpx.RequestError
_Http = TypeVar("_Http", httpx.Client, httpx.AsyncClient)


class _Base(Generic[_Http]):
    _http_type: type[_Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = 660.0,  # Past the service's own deadline, whose error says more.
        retries: int = 6,
    ) -> None:
        self._url, self._retries = url, retries
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise ScorerError(f"{url} is not a URL such as {DEFAULT_URL}.", status=400)
        headers = {"Content-Type": "application/json"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        self._http: _Http = self._http_type(
            base_url=base,
            headers=headers,
            timeout=httpx.Timeout(timeout, connect=10),
            # A proxy from the environment could not reach this machine's loopback.
            trust_env=base.host not in ("127.0.0.1", "::1", "localhost"),
        )

    def _request(self, call: _Call[Any]) -> httpx.Request:
        if call.body is None:
            return self._http.build_request("GET", call.path)
        given = {name: value for name, value in call.body.items() if value is not None}
        try:
            return self._http.build_request("POST", call.path, content=msgspec.json.encode(given))
        except UnicodeEncodeError as error:
            raise ScorerError(f"The text is not valid Unicode: {error}.", status=400) from None

    def _pause(self, outcome: _Outcome, attempt: int) -> float | None:
        """Seconds until the next try, or None if this outcome stands."""
        if attempt >= self._retries:
            return None
        if isinstance(outcome, httpx.RequestError):
            # A kept connection may have been closed just as it was reused.
            dropped = httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError
            return 0.0 if isinstance(outcome, dropped) and attempt == 0 else None
        if outcome.status_code not in (429, 503):
            return None
        asked = outcome.headers.get("Retry-After", "")
        pause = max(0.5 * 2.0 ** min(attempt, 10), int(asked) if asked.isdecimal() else 0)
        return min(pause, _LONGEST_PAUSE) * random.uniform(1, 1.25)

    def _result(self, call: _Call[T], outcome: _Outcome) -> T:
        if isinstance(outcome, httpx.RequestError):
            raise self._no_scorer(str(outcome) or type(outcome).__name__) from outcome
        try:
            data = msgspec.json.decode(outcome.content)
            if outcome.is_success:
                return call.read(data)
            raise _error(data, outcome.status_code)
        except (ValueError, LookupError, TypeError) as failure:
            if outcome.status_code == 413:  # A proxy's limit.
                raise ScorerError(
                    f"The request is too large for {self._url}.", status=413
                ) from None
            raise self._no_scorer(f"HTTP {outcome.status_code}, not a scorer's reply") from failure

    def _no_scorer(self, cause: str) -> Unavailable:
        return Unavailable(
            f"No scorer answers at {self._url} ({cause}). Start one with `scorer serve`, or pass "
            "--model to load a model for this command.",
            code="no_service",
        )


class Client(_Base[httpx.Client]):
    """Calls a scorer service. Threads may share one. Close it, or use it in a `with` block.

    A 429 or 503 is tried again up to `retries` times. Every failure is a `ScorerError`.
    """

    _http_type = httpx.Client

    def score(
        self,
        prompt: str | None = None,
        candidates: Candidates | None = None,
        **options: Unpack[_Options],
    ) -> Score:
        """The probability of each candidate. The arguments are the fields of /v1/score."""
        return self._send(_score(prompt, candidates, options))

    def batch(
        self, items: Iterable[Mapping[str, Any]], **defaults: Unpack[_Fields]
    ) -> list[Score | ScorerError]:
        """Scores `items` in one request. A bad item's error stands in its place, and is not
        raised."""
        return self._send(_batch(items, defaults))

    def guard(self, text: str, threshold: float | None = None) -> GuardResult:
        """Checks a text for prompt injection."""
        return self._send(_guard(text, threshold))

    def model_name(self) -> str:
        """The name of the model that the service has loaded."""
        return self._send(_MODEL_NAME)

    def _send(self, call: _Call[T]) -> T:
        for attempt in itertools.count():
            try:
                outcome: _Outcome = self._http.send(self._request(call))
            except httpx.RequestError as failure:
                outcome = failure
            if (pause := self._pause(outcome, attempt)) is None:
                break
            time.sleep(pause)
        return self._result(call, outcome)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client`, for asyncio. Close it with `aclose`, or use it in an `async with` block."""

    _http_type = httpx.AsyncClient

    async def score(
        self,
        prompt: str | None = None,
        candidates: Candidates | None = None,
        **options: Unpack[_Options],
    ) -> Score:
        """The probability of each candidate. The arguments are the fields of /v1/score."""
        return await self._send(_score(prompt, candidates, options))

    async def batch(
        self, items: Iterable[Mapping[str, Any]], **defaults: Unpack[_Fields]
    ) -> list[Score | ScorerError]:
        """Scores `items` in one request. A bad item's error stands in its place, and is not
        raised."""
        return await self._send(_batch(items, defaults))

    async def guard(self, text: str, threshold: float | None = None) -> GuardResult:
        """Checks a text for prompt injection."""
        return await self._send(_guard(text, threshold))

    async def model_name(self) -> str:
        """The name of the model that the service has loaded."""
        return await self._send(_MODEL_NAME)

    async def _send(self, call: _Call[T]) -> T:
        for attempt in itertools.count():
            try:
                outcome: _Outcome = await self._http.send(self._request(call))
            except httpx.RequestError as failure:
                outcome = failure
            if (pause := self._pause(outcome, attempt)) is None:
                break
            await asyncio.sleep(pause)
        return self._result(call, outcome)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
