"""Limits on a request's line and headers, which uvicorn would collect without end."""

import asyncio

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from scorer.errors import InvalidRequest
from scorer.settings import Settings

MAX_PIPELINED = 256
_LINGER = 2.0  # Seconds. Closing on a client that is still sending would cost it the reply.


def limited_protocol(settings: Settings) -> type[asyncio.Protocol]:
    return type("Protocol", (_Limited,), {"settings": settings})


def upload_too_slow(part: str, seconds: float) -> InvalidRequest:
    return InvalidRequest(
        f"The request's {part} did not arrive within the limit of {seconds:g} s "
        "(--upload-timeout).",
        code="upload_timeout",
        status=408,
    )


class _Limited(HttpToolsProtocol):
    settings: Settings
    _unparsed = 0  # Bytes since the parser last passed anything on. That covers trailers too.
    _refused = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        limit, start = self.settings.max_header_bytes, 0
        while start < len(data) and not (self._refused or self.transport.is_closing()):
            part = data[start : start + limit - self._unparsed]
            start += len(part)
            self._unparsed += len(part)
            super().data_received(part)
            if len(self.pipeline) > MAX_PIPELINED:  # uvicorn reads on after every reply.
                self.transport.close()
            elif self._unparsed >= limit:
                message = (
                    f"The request's line and headers have over {limit:,} bytes; the limit is "
                    f"{limit:,} (--max-header-bytes)."
                )
                self._refuse(InvalidRequest(message, code="headers_too_large", status=431))
        if self._between_requests:
            self._start_timer()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        super().on_message_complete()

    @property
    def _between_requests(self) -> bool:
        """Otherwise the gate has the request, and its own deadlines."""
        return self.cycle is None or self.cycle.response_complete

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(self.settings.upload_timeout, self._late)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _late(self) -> None:
        if self._unparsed and not self._refused:
            self._refuse(upload_too_slow("headers", self.settings.upload_timeout))
        else:
            self.transport.close()

    def _refuse(self, error: InvalidRequest) -> None:
        self._refused = True
        if not self._between_requests:
            self.transport.close()
            return
        body = msgspec.json.encode(error.reply())
        self.transport.write(
            b"%scontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s"
            % (STATUS_LINE[error.status], len(body), body)
        )
        self.loop.call_later(_LINGER, self.transport.close)
