"""`scorer batch` on files in OpenAI's Batch format."""

import json

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion

from tests.support.jobs import lines_of, run, saved

CHAT = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}


def line(name, url="/v1/chat/completions", body=CHAT, **others):
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body} | others)


def test_each_route_answers_as_it_does_directly(qwen3, tmp_path):
    bodies = {
        "/v1/chat/completions": CHAT | {"temperature": 0},
        "/v1/completions": {"prompt": "Ice is", "max_tokens": 2, "temperature": 0},
        "/v1/score": {"prompt": "Ice is", "candidates": ["hot", "cold"]},
    }
    lines = [line(url, url, body) for url, body in bodies.items()] + [line("bad", body={"n": 1})]
    rows, out = saved(tmp_path, "in.jsonl", "\n".join(lines)), tmp_path / "out.jsonl"
    assert "1 of 4 rows failed" in run("batch", rows, "-o", out, "--url", qwen3.url).stderr
    assert [line["custom_id"] for line in lines_of(out)] == [*bodies, "bad"]
    responses = [line["response"] for line in lines_of(out)]
    assert [response["status_code"] for response in responses] == [200, 200, 200, 400]
    chat, completion, score, bad = (response["body"] for response in responses)
    direct = [qwen3.post(url, **body) for url, body in bodies.items()]
    assert ChatCompletion(**chat).choices == ChatCompletion(**direct[0]).choices
    assert Completion(**completion).choices == Completion(**direct[1]).choices
    assert score["probabilities"] == pytest.approx(direct[2]["probabilities"], abs=1e-5)
    assert bad["error"]["param"] == "messages"


def test_a_line_that_is_no_request_for_this_service_is_not_sent(service, tmp_path):
    lines = [line("a", "/v1/embeddings"), line("b", f"{service.url}/v1/score"), line(None)]
    lines += [line("c", method="GET"), line("d", body=CHAT | {"stream": True}), line("e", body=[])]
    rows, out = saved(tmp_path, "in.jsonl", "\n".join([*lines, "{torn"])), tmp_path / "out.jsonl"
    assert run("batch", rows, "-o", out, "--url", service.url).exit_code == 1
    named = [line["error"]["message"].split()[0].strip("`") for line in lines_of(out)]
    assert named == ["url", "url", "custom_id", "method", "body.stream", "body", "Line"]
    assert not service.posts and all(line["response"] is None for line in lines_of(out))
    assert "End --output in .jsonl" in run("batch", rows, "-o", tmp_path / "out.csv").stderr


def test_web_pages_are_not_taken_for_requests(tmp_path):
    rows = saved(tmp_path, "in.jsonl", '{"url": "/about", "body": "Hello."}')
    assert "Without --task" in run("batch", rows, "-o", tmp_path / "out.jsonl").stderr


def test_it_resumes_and_retries(service, tmp_path):
    lines = [line(f"n{n}", body=CHAT | {"seed": n, "stop": None}) for n in range(40)]
    rows, out = saved(tmp_path, "in.jsonl", "\n".join(lines)), tmp_path / "out.jsonl"
    job = ["batch", rows, "-o", out, "--url", service.url]
    service.fault = lambda bodies: {5: 400, 30: 504}.get(bodies[0]["seed"])
    assert "30 of 40 rows are written" in run(*job).stderr
    assert service.scored[0]["stop"] is None
    out.write_bytes(out.read_bytes()[:-9])
    service.fault = lambda bodies: None
    assert "1 of 40 rows failed. Row 6" in run(*job).stderr
    service.scored = []
    assert run(*job, "--retry-errors").exit_code == 0 and len(service.scored) == 1
    written = lines_of(out)
    assert [line["custom_id"] for line in written] == [f"n{n}" for n in range(40)]
    assert {(*line, *line["response"], line["error"]) for line in written} == {
        ("id", "custom_id", "response", "error", "status_code", "request_id", "body", None)
    }


@pytest.mark.parametrize("names", ["abc", "aba"])
def test_a_repeated_custom_id_is_named_and_still_answered(service, tmp_path, caplog, names):
    rows, out = saved(tmp_path, "in.jsonl", "\n".join(map(line, names))), tmp_path / "out.jsonl"
    done = run("batch", rows, "-o", out, "--url", service.url)
    assert [line["custom_id"] for line in lines_of(out)] == list(names) and done.exit_code == 0
    assert ("rows 1 and 3 both have" in done.stderr + caplog.text) == (names == "aba")
