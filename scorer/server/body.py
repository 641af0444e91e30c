"""Reads a request's body, holding no more than the limit before or after decompression."""

import gzip
import io
import zlib
from collections.abc import Mapping

import zstandard
from litestar.types import Receive

from scorer.errors import InvalidRequest, quoted


class ClientLeft(Exception):
    pass


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    declared = int(headers.get("content-length", 0))
    if declared > limit:
        raise _too_large(f"{declared:,} bytes", limit)
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientLeft
        body += message["body"]
        if len(body) > limit:
            raise _too_large(f"at least {len(body):,} bytes", limit)
        if not message["more_body"]:
            return _decompress(
                bytes(body), headers.get("content-encoding", "").strip().lower(), limit
            )


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        if encoding in ("", "identity"):
            return body
        if encoding in ("gzip", "x-gzip"):
            plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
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
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InvalidRequest(f"The request body is not valid {encoding}: {error}.") from None
    if len(plain) > limit:
        raise _too_large(f"over {limit:,} bytes after decompression", limit)
    return plain


def _too_large(size: str, limit: int) -> InvalidRequest:
    return InvalidRequest(
        f"The request body has {size}; the limit is {limit:,} (--max-body-bytes).",
        code="body_too_large",
        status=413,
    )
