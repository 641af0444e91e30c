"""Takes a call to a service and back: encoding, retries, and what each failure is called."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import httpx
import msgspec

from scorer.client.endpoint import Endpoint
from scorer.errors import GUARD_FITTING, ErrorReply, ScorerError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")
_Http = TypeVar("_Http", httpx.Client, httpx.AsyncClient)
_Attempt = httpx.Response | httpx.RequestError

TIMEOUT = 660.0  # Past the service's own deadline, whose error says more.
RETRIES = 6
_LONGEST_PAUSE = 60.0
_ADVICE = {
    (301, 302, 303, 307, 308): "Give the URL that it redirects to, which may start with https.",
    (401, 403, 407): "A proxy refused the request. Check the key and the proxy's rules.",
    (429,): "A proxy limits the rate of requests. Try again later.",
    (500, 502, 503): "The service behind this proxy may be down or starting. Try again later.",
    (408, 504): "A proxy stopped waiting for the service. Raise its timeout, or send less at once.",
}


@dataclass(frozen=True)
class Call(Generic[T]):
    path: str
    body: Mapping[str, Any] | None  # None makes it a GET.
    read: Callable[[Any], T]


def error_in(data: Any, status: int | None = None) -> ScorerError:
    """An item of a batch has no status of its own, so its type stands for one."""
    error = msgspec.convert(data, ErrorReply).error
    status = status or {"server_error": 500, "rate_limit_error": 429}.get(error.type, 400)
    return ScorerError(error.message, param=error.param, code=error.code, status=status)


class _Patience:
    """One call's retries."""

    def __init__(self, retries: int, timeout: float | None) -> None:
        self._retries, self._tries, self._has_waited = retries, 0, False
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    def pause_after(self, attempt: _Attempt) -> float | None:
        """Seconds until the next try, or None if this one stands."""
        if self._tries >= self._retries:
            return None
        if isinstance(attempt, httpx.RequestError):
            # A kept connection may have been closed just as it was reused.
            dropped = httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError
            self._tries += 1
            return 0.0 if isinstance(attempt, dropped) and self._tries == 1 else None
        if attempt.status_code not in (429, 502, 503, 504):
            return None
        error = _own_error(attempt)
        if error and error.status == 504:  # The request had all its time, and would again.
            return None
        header = attempt.headers.get("Retry-After", "")
        asked = float(header) if header.isdecimal() else 0
        if error and error.code == GUARD_FITTING:
            return self._wait_for_fit(error, min(max(asked, 1), _LONGEST_PAUSE))
        pause = max(0.5 * 2.0 ** min(self._tries, 10), asked)
        self._tries += 1
        return min(pause, _LONGEST_PAUSE) * random.uniform(1, 1.25)

    def _wait_for_fit(self, error: ScorerError, pause: float) -> float | None:
        """A fit takes minutes, so the timeout bounds this wait and the retries do not."""
        if time.monotonic() + pause >= self._deadline:
            return None
        if not self._has_waited:
            log.warning("Waiting for the service. %s", error.message)
        self._has_waited = True
        return pause


class _Rules(Generic[_Http]):
    _http_type: type[_Http]

    def __init__(
        self, url: str, api_key: str | None, timeout: float | None = TIMEOUT, retries: int = RETRIES
    ) -> None:
        self._endpoint, self._retries = Endpoint(url, api_key), retries
        self.http: _Http = self._http_type(
            **self._endpoint.http_options(), timeout=httpx.Timeout(timeout, connect=10)
        )

    def _request(self, call: Call[Any]) -> httpx.Request:
        if call.body is None:
            return self.http.build_request("GET", call.path)
        try:
            content = msgspec.json.encode(call.body, enc_hook=_plain)
        except UnicodeEncodeError as error:
            raise ScorerError(f"The text is not valid Unicode: {error}.", status=400) from None
        except (TypeError, RecursionError) as error:
            raise ScorerError(f"The request cannot be sent as JSON: {error}.", status=400) from None
        return self.http.build_request("POST", call.path, content=content)

    def _result(self, call: Call[T], attempt: _Attempt) -> T:
        if isinstance(attempt, httpx.RequestError):
            raise self._no_reply(attempt) from attempt
        if attempt.is_success:
            try:
                return call.read(msgspec.json.decode(attempt.content))
            except (ValueError, LookupError, TypeError) as failure:
                raise self._foreign_reply(attempt.status_code) from failure
        if not (error := _own_error(attempt)):
            raise self._foreign_reply(attempt.status_code)
        message = self._endpoint.redacted(error.message)
        raise ScorerError(message, param=error.param, code=error.code, status=error.status)

    def _no_reply(self, failure: httpx.RequestError) -> ScorerError:
        url = self._endpoint.shown
        if isinstance(failure, httpx.ReadTimeout | httpx.WriteTimeout | httpx.PoolTimeout):
            return Unavailable(
                f"The request to {url} timed out after {self.http.timeout.read:g} s. The service "
                "is busy or stuck: check its /health, send less at once, or raise `timeout`.",
                code="no_service",
            )
        cause = self._endpoint.redacted(str(failure)) or type(failure).__name__
        return Unavailable(
            f"No scorer answers at {url} ({cause}). Start one with `scorer serve`, or pass "
            "--model to load a model for this command.",
            code="no_service",
        )

    def _foreign_reply(self, status: int) -> ScorerError:
        url = self._endpoint.shown
        if status == 413:  # A proxy's limit.
            return ScorerError(f"The request is too large for {url}.", status=413)
        advice = next((text for among, text in _ADVICE.items() if status in among), None)
        named = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
        return Unavailable(
            f"{url} answered {named}, which is not a scorer's reply. {advice or 'Check the URL.'}",
            code="no_service",
        )


class Transport(_Rules[httpx.Client]):
    _http_type = httpx.Client

    def send(self, call: Call[T]) -> T:
        request, patience = self._request(call), _Patience(self._retries, self.http.timeout.read)
        while True:
            try:
                attempt: _Attempt = self.http.send(request)
            except httpx.RequestError as failure:
                attempt = failure
            if (pause := patience.pause_after(attempt)) is None:
                return self._result(call, attempt)
            time.sleep(pause)


class AsyncTransport(_Rules[httpx.AsyncClient]):
    _http_type = httpx.AsyncClient

    async def send(self, call: Call[T]) -> T:
        request, patience = self._request(call), _Patience(self._retries, self.http.timeout.read)
        while True:
            try:
                attempt: _Attempt = await self.http.send(request)
            except httpx.RequestError as failure:
                attempt = failure
            if (pause := patience.pause_after(attempt)) is None:
                return self._result(call, attempt)
            await asyncio.sleep(pause)


def _own_error(response: httpx.Response) -> ScorerError | None:
    try:
        return error_in(msgspec.json.decode(response.content), response.status_code)
    except ValueError:
        return None


def _plain(value: Any) -> Any:
    """For what msgspec does not know: NumPy's and pandas' values, `dict.keys()`, generators."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
