"""HTTP to the upstream, and its failures as ours.

Messages reach every caller, and `/health` needs no key, so none of them names the address.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import httpx
import msgspec

from scorer.errors import InvalidRequest, Overloaded, ScorerError, Unavailable
from scorer.runtime.trace import Trace, current_trace

T = TypeVar("T")

_ANSWER_SECONDS = 10.0  # To connect, and for a GET, which does not wait for the model.
_IDLE_SECONDS = 3.0  # Both servers close a connection after 5.
_DROPPED = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)
UNREACHABLE, LOADING = "upstream_unreachable", "upstream_not_ready"


class Link:
    """Sends only the operator's key, and follows no redirect."""

    def __init__(self, url: str, key: str | None, patience: float) -> None:
        base = _base_url(url)
        self.address = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._patience = patience
        self._waits: set[asyncio.Timeout] = set()
        headers = {"Content-Type": "application/json"}
        if key := (key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise ScorerError("--upstream-api-key may hold only printable ASCII characters.")
            headers["Authorization"] = f"Bearer {key}"
        self._http = httpx.AsyncClient(
            base_url=base,
            headers=headers,
            timeout=httpx.Timeout(None, connect=_ANSWER_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
            # A proxy from the environment could not reach this machine's loopback.
            trust_env=base.host not in ("127.0.0.1", "::1", "localhost"),
        )

    async def get_bytes(self, path: str) -> bytes:
        async with self._waiting(_ANSWER_SECONDS):
            return (await self._send(path, None)).content

    async def get(self, path: str, kind: type[T]) -> T:
        return _decode(await self.get_bytes(path), kind)

    async def post(self, path: str, body: object, kind: type[T], *, slow: bool = False) -> T:
        """A `slow` reply, such as a whole generation, may take any time."""
        async with self._waiting(None if slow else self._patience):
            return _decode((await self._send(path, body)).content, kind)

    async def events(self, path: str, body: object) -> AsyncGenerator[dict[str, Any], None]:
        """Closing the generator closes the connection, at which the upstream drops the work."""
        async with self._waiting(self._patience):
            response = await self._send(path, body, stream=True)
        async with aclosing(response):
            chunks, rest = response.aiter_bytes(), b""
            while True:
                async with self._waiting(self._patience):
                    if not (chunk := await anext(chunks, b"")):
                        raise _unreachable("broke off its reply")
                # httpx's own lines also end at U+2028, which JSON may hold.
                *lines, rest = (rest + chunk).split(b"\n")
                for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                    if data == b"[DONE]":
                        return
                    if "error" in (event := _decode(data, dict[str, Any])):
                        raise _refusal(500, data)
                    yield event

    def abandon(self) -> None:
        """Fails every call that is waiting, since a server that has hung closes no connection."""
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def _waiting(self, seconds: float | None) -> AsyncIterator[None]:
        wait = asyncio.timeout(seconds)
        try:
            async with wait:
                self._waits.add(wait)
                yield
        except TimeoutError:
            raise _unreachable("did not answer in time") from None
        except httpx.RequestError as error:
            raise _unreachable(f"cannot be reached ({type(error).__name__})") from error
        finally:
            self._waits.discard(wait)

    async def _send(self, path: str, body: object, stream: bool = False) -> httpx.Response:
        method, content = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        request = self._http.build_request(method, path, content=content)
        try:
            response = await self._http.send(request, stream=stream)
        except _DROPPED:  # A kept connection may have been closed just as it was reused.
            response = await self._http.send(request, stream=stream)
        if not response.is_success:
            async with aclosing(response):
                raise _refusal(response.status_code, await response.aread())
        return response


def _base_url(url: str) -> httpx.URL:
    """Also takes the address as OpenAI's clients want it, with /v1."""
    try:
        base = httpx.URL(url.strip().rstrip("/").removesuffix("/v1"))
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
        raise ScorerError("--upstream must be a URL such as http://127.0.0.1:8080.")
    return base


def _decode(content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise unusable(f"sent a reply that scorer cannot read ({error})") from None


def unusable(deed: str) -> Unavailable:
    return Unavailable(f"The upstream {deed}.", code="upstream_failed")


def _unreachable(deed: str) -> Unavailable:
    return Unavailable(f"The upstream {deed}.", code=UNREACHABLE)


class _Complaint(msgspec.Struct):
    message: str = ""
    type: str | None = None
    param: str | None = None
    error: "_Complaint | str | None" = None


def _refusal(status: int, content: bytes) -> ScorerError:
    try:
        complaint = msgspec.json.decode(content, type=_Complaint)
    except (msgspec.MsgspecError, UnicodeError):
        complaint = _Complaint()
    if inner := complaint.error:
        complaint = _Complaint(inner) if isinstance(inner, str) else inner
    said = f"HTTP {status}: {complaint.message[:500]}".rstrip(".: ")
    if status in (400, 413, 422):
        too_long = complaint.type == "exceed_context_size_error" or "context length" in said
        return InvalidRequest(
            f"The upstream refused the request ({said}).{' Shorten the text.' * too_long}",
            param=complaint.param,
            code="context_length_exceeded" if too_long else "upstream_refused",
        )
    if status == 429:
        return Overloaded(f"The upstream is full ({said}). Retry shortly.", code="overloaded")
    if status in (401, 403):  # The caller's own key is not at fault.
        return Unavailable(
            f"The upstream refused this service's key (HTTP {status}). Check --upstream-api-key.",
            code="upstream_key",
        )
    if status == 503:
        return Unavailable(f"The upstream is not ready ({said}).", code=LOADING)
    return unusable(f"failed ({said})")


class Turns:
    """Bounds the reads in flight. A request queues for only `limit` turns at a time, so a batch
    cannot put all its reads ahead of another caller's one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._all = asyncio.Semaphore(limit)
        self._by_request: WeakKeyDictionary[Trace, asyncio.Semaphore] = WeakKeyDictionary()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        own = self._by_request.setdefault(current_trace(), asyncio.Semaphore(self._limit))
        async with own, self._all:
            yield
