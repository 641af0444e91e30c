"""Keys, browsers, and what is logged and counted."""

import httpx
import pytest

from scorer.errors import ScorerError
from scorer.server.access import Access
from scorer.settings import Settings
from tests.support.scripted import scripted

BODY = {"prompt": "A confidential prompt", "candidates": ["indeed"]}
OPEN = {"/health"}


def test_every_route_of_the_api_needs_the_key(portable):
    paths = httpx.get(f"{portable.url}/openapi.json").json()["paths"]
    assert {"/metrics", "/v1/score", "/v1/guard"} <= set(paths)
    with httpx.Client(base_url=portable.url) as anonymous:
        for path, methods in paths.items():
            for key in (b"", b"Bearer wrong", b"Bearer \xff", b"Basic test-key"):
                response = anonymous.request(*methods, path, headers={"authorization": key})
                assert response.status_code == (200 if path in OPEN else 401), path


def test_keys_come_from_flags_and_a_file(tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfsecond\r\n\r\n third \r\n")
    access = Access(Settings(api_key=("first",), api_key_file=str(tmp_path / "keys")))
    for key in ("first", "second", "third"):
        access.check({"authorization": f"bearer {key}"})
    with pytest.raises(ScorerError, match="wrong"):
        access.check({"authorization": "Bearer "})


def test_a_comment_in_the_keys_file_is_no_key(tmp_path):
    (tmp_path / "keys").write_text("# staging\nab#cd  # for the dashboard\n")
    access = Access(Settings(api_key_file=str(tmp_path / "keys")))
    access.check({"authorization": "Bearer ab#cd"})
    with pytest.raises(ScorerError, match="wrong"):
        access.check({"authorization": "Bearer # staging"})


def test_an_empty_key_does_not_open_the_service(tmp_path):
    (tmp_path / "keys").write_text("\n")
    for settings in (Settings(api_key=("",)), Settings(api_key_file=str(tmp_path / "keys"))):
        with pytest.raises(ScorerError, match="--api-key"):
            Access(settings)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "box.example"])
def test_an_address_beyond_loopback_needs_a_key_or_a_flag(host):
    with pytest.raises(ScorerError, match=r"--api-key.*--no-api-key"):
        Access(Settings(host=host))
    assert not Access(Settings(host=host, api_key=("key",))).keyless
    assert Access(Settings(host=host, no_api_key=True)).keyless


def test_an_open_service_still_checks_the_host():
    settings = {"host": "0.0.0.0", "no_api_key": True, "allowed_host": ("Box.example",)}
    with scripted(**settings) as service:  # It listens on loopback, whatever the settings say.

        def status(host):
            return service.http.get("/v1/models", headers={"host": host}).status_code

        for host in ("192.0.2.7:80", "[2001:db8::1]", "localhost", "box.example"):
            assert status(host) == 200
        assert status("rebound.example") == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "http://rebound.example", "host": "rebound.example"},
    ],
)
def test_another_origin_cannot_drive_a_keyless_service(tree, headers):
    response = tree.http.post("/v1/score", json=BODY, headers=headers)
    assert response.status_code == 403 and "access-control-allow-origin" not in response.headers


def test_a_configured_origin_can(gpt2):
    origin = {"origin": "https://app.example"}
    preflight = gpt2.http.options(
        "/v1/score", headers=origin | {"access-control-request-method": "POST"}
    )
    for response in (preflight, gpt2.http.post("/v1/score", json=BODY, headers=origin)):
        assert response.is_success
        assert response.headers["access-control-allow-origin"] == "https://app.example"


def test_the_log_has_the_request_id_and_no_prompt_or_key(portable):
    response = portable.http.post("/v1/score", json=BODY, headers={"x-request-id": "trace-7"})
    assert response.headers["x-request-id"] == "trace-7"
    unsafe = portable.http.post("/confidential", json=BODY, headers={"x-request-id": "a] b"})
    assert unsafe.headers["x-request-id"].isalnum()
    portable.refusal(**BODY, mode="confidential")
    assert "[trace-7] /v1/score 200" in portable.log
    assert "confidential" not in portable.log and portable.api_key not in portable.log


def test_metrics_count_work_and_keep_their_labels_bounded(tree):
    computed = 'scorer_tokens_total{source="computed"}'
    before = tree.metric(computed)
    usage = tree.score(**BODY)["usage"]
    assert tree.metric(computed) == before + usage["computed_tokens"]
    tree.http.get("/never-seen-before")
    text = tree.http.get("/metrics").text
    assert "never-seen" not in text and 'scorer_requests_total{route="other",status="404"}' in text
    assert (
        'scorer_stage_seconds_count{stage="queue"}' in text and "vllm:num_requests_running" in text
    )
