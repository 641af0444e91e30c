"""Headers and bodies that are too large, too slow or oddly packed, and the JSON's shape."""

import gzip
import json
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.errors import InvalidRequest
from scorer.protocol.api import ScoreRequest
from scorer.protocol.decoding import convert, parse_json
from tests.support.scripted import scripted
from tests.support.waiting import IN_FLIGHT, connect, head

SMALL = {"prompt": "Ice is", "candidates": ["cold"]}
BODY = json.dumps(SMALL).encode()
GET = b"GET /health HTTP/1.1\r\nhost: localhost\r\n"

pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def service():
    with scripted(max_in_flight=8, max_header_bytes=4096) as service:
        yield service


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


@pytest.mark.parametrize(
    "sent",
    [
        GET + b"x: " + b"a" * 2**23,
        GET + b"x: a\r\n" * 2**20 + b"\r\n",
        b"GET /health?" + b"a" * 5000,
    ],
    ids=["one header", "many headers", "request line"],
)
def test_large_headers_get_431(service, sent):
    with connect(service) as connection:
        connection.sendall(sent)
        status, reply = answer(connection)
    assert status == 431 and "--max-header-bytes" in reply["error"]["message"]


def test_the_header_limit_is_exact_and_for_each_request(service):
    with connect(service) as connection:
        for size, status in ((4096, 200), (4096, 200), (4097, 431)):
            connection.sendall((GET + b"x: ").ljust(size - 4, b"a") + b"\r\n\r\n")
            assert answer(connection)[0] == status


def test_endless_trailers_end_the_connection(service):
    with connect(service) as connection:
        connection.sendall(
            b"POST /v1/score HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n0\r\n"
            + b"x: a\r\n" * 2000
        )
        with pytest.raises(ConnectionError):
            answer(connection)


@pytest.mark.parametrize(("sent", "answered"), [(20, 20), (1000, 0)])
def test_only_so_many_requests_wait_on_one_connection(service, sent, answered):
    with connect(service) as connection:
        connection.sendall((GET + b"\r\n") * (sent - 1) + GET + b"connection: close\r\n\r\n")
        replies = b""
        with suppress(ConnectionError):
            replies = connection.makefile("rb").read()
    assert replies.count(b"HTTP/1.1 200") == answered


def test_slow_senders_keep_nobody_out(service):
    with ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(connect(service)).sendall(head(service, "/v1/score", 2**23) + b"{")
        assert service.score(**SMALL)["choice"] == "cold"
        assert service.metric(IN_FLIGHT) == 0


def test_an_upload_has_a_deadline():
    with scripted(upload_timeout=0.5) as service, ExitStack() as stack:
        headers, body, silent = (stack.enter_context(connect(service)) for _ in range(3))
        headers.sendall(GET)
        body.sendall(head(service, "/v1/score", 9) + b"{")
        for connection in (headers, body):
            status, reply = answer(connection)
            assert status == 408 and "--upload-timeout" in reply["error"]["message"]
        assert body.recv(1) == silent.recv(1) == b""


@pytest.mark.parametrize(
    ("packed", "status"),
    [
        (b"".join(gzip.compress(bytes([byte])) for byte in BODY), 200),
        (gzip.compress(BODY) + bytes(2**22), 200),
        (gzip.compress(BODY)[:-1], 400),
        (gzip.compress(BODY) + b"more", 400),
        (gzip.compress(b" " * 2**20) * 9, 413),
    ],
    ids=["members", "padding", "cut short", "trailing text", "large together"],
)
def test_gzip_is_read_as_gzip_reads_it(service, packed, status):
    response = service.http.post("/v1/score", content=packed, headers={"content-encoding": "gzip"})
    assert response.status_code == status


def shape(value):
    """Its depth and its number of parts."""
    if not isinstance(value, list | dict):
        return 0, isinstance(value, str)
    inner = [shape(each) for each in ([*value, *value.values()] if type(value) is dict else value)]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(parts for _, parts in inner)


tricky = st.text('[]{}"\\a', max_size=5)


@given(st.recursive(tricky | st.none(), lambda v: st.lists(v) | st.dictionaries(tricky, v)))
def test_nesting_and_parts_are_counted_exactly(value):
    body, (depth, parts) = json.dumps([value]).encode(), shape([value])
    assert parse_json(body, depth, parts) == [value]
    for limits, flag in (((depth - 1, parts), "nesting"), ((depth, parts - 1), "json-parts")):
        with pytest.raises(InvalidRequest, match=f"--max-{flag}"):
            parse_json(body, *limits)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("candidate", "candidates"),
        ("promt", "prompt"),
        ("Messages", "messages"),
        ("topLogprobs", "top_logprobs"),
        ("logprobs", "top_logprobs"),
        *((name, None) for name in ("examples", "threshold", "text", "labels", "n", "stream")),
    ],
)
def test_only_a_likely_slip_gets_a_suggestion(name, meant):
    with pytest.raises(InvalidRequest) as refusal:
        convert({name: 1}, ScoreRequest)
    hint = f" Did you mean `{meant}`?" if meant else ""
    assert refusal.value.message == f"Unknown field `{name}`.{hint}"
