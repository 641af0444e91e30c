"""Reads a request's JSON, holding no more than the limit before or after decompression."""

import asyncio
import io
import zlib
from collections.abc import Mapping
from typing import Any

import zstandard
from litestar.types import Receive

from scorer.admission.budget import current_budget
from scorer.errors import InvalidRequest, quoted
from scorer.protocol.decoding import parse_json
from scorer.runtime.concurrency import note_request_size, run_in_thread
from scorer.server.head import upload_too_slow
from scorer.settings import Settings

MAX_GZIP_MEMBERS = 1024


class ClientLeft(Exception):
    pass


async def read_json(receive: Receive, headers: Mapping[str, str], settings: Settings) -> Any:
    limit = settings.max_body_bytes
    if (declared := int(headers.get("content-length", 0))) > limit:
        raise _too_large(f"{declared:,} bytes", limit)
    try:
        async with asyncio.timeout(settings.upload_timeout):
            body = await _receive(receive, limit)
    except TimeoutError:
        raise upload_too_slow("body", settings.upload_timeout) from None
    if (encoding := headers.get("content-encoding", "").strip().lower()) not in ("", "identity"):
        body = await asyncio.to_thread(_decompress, body, encoding, limit)
        current_budget().hold_body(len(body))
    # Even a small image may be slow to open.
    note_request_size(max(len(body), limit * (b";base64," in body)))
    return await run_in_thread(
        lambda: parse_json(body, settings.max_nesting, settings.max_json_parts)
    )


async def _receive(receive: Receive, limit: int) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientLeft
        body += message["body"]
        if len(body) > limit:
            raise _too_large(f"at least {len(body):,} bytes", limit)
        current_budget().hold_body(len(body))  # What has arrived, so that a promise holds nothing.
        if not message["more_body"]:
            return bytes(body)


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        if encoding in ("gzip", "x-gzip"):
            plain = _gunzip(body, limit + 1)
        elif encoding == "zstd":
            plain = (
                zstandard.ZstdDecompressor()
                .stream_reader(body, read_across_frames=True)
                .read(limit + 1)
            )
        else:
            raise InvalidRequest(
                f"Content-Encoding {quoted(encoding)} is not supported. Use gzip or zstd.",
                status=415,
            )
    except (zlib.error, zstandard.ZstdError) as error:
        raise InvalidRequest(f"The request body is not valid {encoding}: {error}.") from None
    if len(plain) > limit:
        raise _too_large(f"over {limit:,} bytes after decompression", limit)
    return plain


def _gunzip(body: bytes, most: int) -> bytes:
    """Python's `gzip` takes seconds over members, names and padding that hold nothing."""
    packed, end, plain = io.BytesIO(body), len(body.rstrip(b"\0")), bytearray()
    for _ in range(MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        while not member.eof and len(plain) < most:
            if not (chunk := packed.read(2**16)):
                raise zlib.error("it ends early")
            plain += member.decompress(chunk, most - len(plain))
        if packed.seek(-len(member.unused_data), io.SEEK_CUR) >= end or len(plain) >= most:
            return bytes(plain)
    raise InvalidRequest(
        f"The request body has more gzip members than the limit of {MAX_GZIP_MEMBERS:,}. "
        "Compress it as one."
    )


def _too_large(size: str, limit: int) -> InvalidRequest:
    return InvalidRequest(
        f"The request body has {size}; the limit is {limit:,} (--max-body-bytes).",
        code="body_too_large",
        status=413,
    )
