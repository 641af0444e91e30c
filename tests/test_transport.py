"""What the client sends, what it tries again, and what its messages never hold."""

import base64
import logging
import threading
import traceback
from types import MappingProxyType

import numpy as np
import pytest

from scorer import Client, ScorerError
from tests.support.jobs import run
from tests.support.stand_in import Page, StandIn

SECRET = "hunter2-hunter2"


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr("scorer.client.transport._LONGEST_PAUSE", 0)
    with StandIn() as running:
        yield running


def failure(url, **options):
    with pytest.raises(ScorerError) as raised, Client(url, **options) as client:
        client.score("Ice is", ["hot", "cold"])
    return raised.value


def test_a_proxys_502_and_504_are_tried_again_but_not_the_services_own_504(service):
    faults = [Page(502), Page(504), 502]
    service.fault = lambda items: faults.pop() if faults else None
    with Client(service.url) as client:
        assert client.score("Ice is", (word for word in ["hot", "cold"])).choice == "negative"
    assert service.scored == [{"prompt": "Ice is", "candidates": ["hot", "cold"]}]
    service.posts, service.fault = [], lambda items: 504
    assert failure(service.url).status == 504 and len(service.posts) == 1


@pytest.mark.parametrize(
    ("status", "said"),
    [(502, "down"), (504, "its timeout"), (403, "refused"), (404, "the URL"), (200, "the URL")],
)
def test_a_page_that_is_not_a_scorers_is_named(service, status, said):
    service.fault = lambda items: Page(status)
    error = failure(service.url)
    assert f"HTTP {status}" in error.message and said in error.message
    assert "scorer serve" not in error.message and (error.status, error.code) == (503, "no_service")


def test_a_read_timeout_is_named(service):
    over = threading.Event()
    service.fault = lambda items: over.wait(60) and "drop"
    message = failure(service.url, timeout=0.05).message
    over.set()
    assert "timed out after 0.05 s" in message and "scorer serve" not in message


@pytest.mark.parametrize(
    ("end", "path"),
    [("/v1", ""), ("/v1/", ""), ("/v1/score", ""), ("/llm/v1", "/llm"), ("/dev1", "/dev1")],
)
def test_the_url_may_end_in_v1(service, end, path):
    assert run("score", "Ice is", "hot", "--url", service.url + end).exit_code == 0
    assert service.posts == [(f"{path}/v1/score", None)]


@pytest.mark.parametrize(
    ("candidates", "sent"),
    [
        (np.array(["a", "b"]), ["a", "b"]),
        (list(np.unique(["b", "a"])), ["a", "b"]),
        ({"a": 1, "b": 2}.keys(), ["a", "b"]),
        ([type("Label", (str,), {})("ab")], ["ab"]),
        (MappingProxyType({np.str_("a"): np.array(["x"], object)}), {"a": ["x"]}),
    ],
)
def test_candidates_are_any_iterable_of_text(service, candidates, sent):
    with Client(service.url) as client:
        client.score(np.str_("p"), candidates, top_logprobs=np.int64(2))
        with pytest.raises(ScorerError, match="cannot be sent as JSON: it holds a object"):
            client.score("p", [object()])
    assert service.scored == [{"prompt": "p", "candidates": sent, "top_logprobs": 2}]


@pytest.mark.parametrize("key", [f"{SECRET}\r", f" {SECRET} \n", f"{SECRET}-clé", f"{SECRET} b"])
def test_a_key_is_sent_without_the_space_around_it(service, key):
    with Client(service.url, api_key=key) as client:
        client.score("p", ["a"])
    assert service.posts[0][1].encode("latin-1").decode() == f"Bearer {key.strip()}"


@pytest.mark.parametrize("rest", ["", "\r", "\r\nb", "\0b", "\u200b", "\udcff"])
def test_no_message_holds_the_key(service, rest):
    service.fault = lambda items: 401  # The stand-in quotes the header.
    error = failure(service.url, api_key=SECRET + rest)
    assert error.status == 401 and SECRET not in "".join(traceback.format_exception(error))
    done = run("guard", "/dev/null", "--url", service.url, "--api-key", SECRET + rest)
    assert done.exit_code == 2 and SECRET not in done.output


@pytest.mark.parametrize(
    "url",
    [
        "http://me:{secret}@{host}",
        "http://{secret}@{host}",
        "http://{host}/?token={secret}",
        "me:{secret}@{host}",
        "ftp://me:{secret}@{host}",
        "http://me:{secret}?/#@{host}",
    ],
)
def test_no_message_holds_a_urls_credentials(service, url):
    service.fault = lambda items: Page(404)
    error = failure(url.format(secret=SECRET, host=service.url.removeprefix("http://")))
    assert SECRET not in "".join(traceback.format_exception(error))


def test_a_urls_credentials_are_sent_and_not_logged(service, caplog):
    with caplog.at_level(logging.INFO), Client(service.url.replace("//", "//me:p%40ss@")) as client:
        client.score("p", ["a"])
    assert service.posts[0][1] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert "/v1/score" in caplog.text and "me:" not in caplog.text
