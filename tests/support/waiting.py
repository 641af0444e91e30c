"""Requests that are left running, and waiting for what they cause."""

import json
import socket
import time
from contextlib import contextmanager

import httpx

IN_FLIGHT, QUEUED = "scorer_requests_in_flight", "scorer_queued_tokens"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The wait ran out."
        time.sleep(0.02)


def connect(server):
    url = httpx.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=60)


def head(server, path, length):
    return (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {server.api_key}\r\n"
        f"content-length: {length}\r\n\r\n"
    ).encode()


@contextmanager
def abandoned(server, path, body):
    """Sends a request, and hangs up on it at the end of the block."""
    payload = json.dumps(body).encode()
    with connect(server) as connection:
        connection.sendall(head(server, path, len(payload)) + payload)
        yield connection
