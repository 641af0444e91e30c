"""The printed hook settings, run by a shell as each agent runs them, against a stand-in service."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from scorer.cli import main
from scorer.guard.hooks import claude_code
from scorer.guard.hooks.output import WITHHELD
from scorer.guard.redaction import MARKER
from tests.guard.agents import (
    AGENTS,
    after_tool,
    guard,
    model_gets,
    printed,
    run_printed,
    shell_output,
)
from tests.guard.texts import AFTER, ATTACK, ATTACKED, BEFORE, CLEAN

DATA = "QUJD" * 100


class Verdicts(BaseHTTPRequestHandler):
    """Flags `ATTACK`, unless the URL's path names a way to fail."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text, way = asked["text"], self.path.split("/")[1]
        start = text.find(ATTACK)
        spans = [{"start": start, "end": start + len(ATTACK), "probability": 0.9}] * (start >= 0)
        body = {"model": "m", "probability": 0.9 * len(spans), "threshold": 0.5, "warnings": []}
        body |= {"flagged": bool(spans), "windows": [], "spans": spans}
        body["text"] = text.replace(ATTACK, MARKER) if asked.get("redact") else None
        if way in ("refusing", "busy"):
            body = {"error": {"message": f"No: {text}", "type": "t", "param": None, "code": None}}
        self.send_response({"refusing": 400, "busy": 503}.get(way, 200))
        self.end_headers()
        for _ in range(30 * (way == "slow")):  # No single read would time out.
            self.wfile.write(b" ")
            time.sleep(0.1)
        self.wfile.write(b"<html>" if way == "foreign" else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Verdicts) as server:
        server.handle_error = lambda *_: None  # A hook that has given up closes its connection.
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def answer(url, event, *options):
    done = guard("--hook", f"--url={url}", *options, event=event)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout or "{}")


def after_batch(result):
    calls = [{"tool_use_id": "call-0"}, {"tool_use_id": "call-1", "tool_response": result}]
    return {"hook_event_name": "PostToolBatch", "tool_calls": calls}


def replacement(url, response, *options, **fields):
    reply = answer(url, after_tool(response, **fields), *options)
    return reply["hookSpecificOutput"]["updatedToolOutput"]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_printed_command_runs_in_any_folder(url, agent, tmp_path):
    (tmp_path / "click.py").write_text("raise SystemExit(0)")
    settings = printed(agent, url)
    assert run_printed(settings, after_tool(shell_output(CLEAN, agent), agent), tmp_path) == {}
    response = shell_output(ATTACKED, agent)
    read = model_gets(agent, run_printed(settings, after_tool(response, agent), tmp_path), response)
    assert "prompt injection" in read and "passwords" not in read and "Robin" not in read


@pytest.mark.parametrize("agent", AGENTS)
def test_the_printed_command_withholds_when_scorer_is_gone(url, agent, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "it's $(gone)" / "python"))
    response = shell_output(CLEAN, agent)
    reply = run_printed(printed(agent, url), after_tool(response, agent), tmp_path)
    assert "Robin" not in model_gets(agent, reply, response)


def test_the_settings_cover_every_tool_and_no_prompt(url):
    events = {agent: printed(agent, url, "--timeout=100")["hooks"] for agent in AGENTS}
    del events["codex"]["PreToolUse"]
    assert {agent: list(hooks) for agent, hooks in events.items()} == {
        "claude-code": ["PostToolUse", "PostToolUseFailure", "PostToolBatch"],
        "codex": ["PostToolUse"],
        "gemini": ["AfterTool"],
    }
    for agent, hooks in events.items():
        for (group,) in hooks.values():
            (hook,) = group["hooks"]
            assert group["matcher"] == "*" and "--timeout=100" in hook["command"]
            assert hook["timeout"] == (130_000 if agent == "gemini" else 130)
    refused = guard("--hook-settings=codex", "--api-key=very-secret")
    assert refused.exit_code == 2 and "very-secret" not in refused.output


def test_tools_whose_output_no_hook_would_see_are_refused(url, tmp_path, monkeypatch):
    assert printed("claude-code", url)["permissions"] == {"deny": ["Monitor"]}
    requirements = tmp_path / "requirements.toml"
    monkeypatch.setattr("scorer.guard.hooks.settings.CODEX_REQUIREMENTS", str(requirements))

    def decision(tool):
        event = {"hook_event_name": "PreToolUse", "tool_name": tool}
        return run_printed(printed("codex", url), event, tmp_path).get("decision")

    assert decision("Bash") == decision("mcp__a__b") == decision("read_mcp_resource") == "block"
    requirements.write_text("[features]\n# unified_exec = false\n")
    assert decision("Bash") == "block"
    requirements.write_text(guard("--hook-settings=codex").stderr.partition("\n\n")[2])
    assert decision("Bash") is None


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("way", ["down", "refusing", "busy", "slow", "foreign"])
def test_unchecked_output_is_withheld_in_time(url, agent, way):
    address = "http://127.0.0.1:0" if way == "down" else f"{url}/{way}"
    response, started = shell_output(CLEAN, agent), time.monotonic()
    reply = answer(address, after_tool(response, agent), "--redact", "--timeout=0.3")
    assert time.monotonic() - started < 2.5
    read = model_gets(agent, reply, response)
    assert "could not be checked" in read and "Robin" not in read


@pytest.mark.parametrize("agent", AGENTS)
def test_redaction_gives_the_rest(url, agent):
    response = shell_output(ATTACKED, agent)
    read = model_gets(agent, answer(url, after_tool(response, agent), "--redact"), response)
    assert "catalogue" in read and MARKER in read and "autumn" in read and "passwords" not in read


@pytest.mark.parametrize(
    ("agent", "tool", "response"),
    [
        ("claude-code", "Read", {"type": "pdf", "file": {"filePath": "/a.pdf", "base64": DATA}}),
        ("claude-code", "Read", {"type": "image", "file": {"base64": DATA, "type": "image/png"}}),
        ("claude-code", "Read", {"type": "parts", "file": {}, "pages": [{"base64": DATA}]}),
        ("claude-code", "Read", {"type": "notebook", "file": {"cells": [{"image_data": DATA}]}}),
        ("claude-code", "Bash", {"stdout": f"data:image/png;base64,{DATA}", "isImage": True}),
        ("claude-code", "mcp__a__b", [{"type": "image", "source": {"data": DATA}}]),
        ("codex", "view_image", [{"type": "input_image", "image_url": f"data:a/b;base64,{DATA}"}]),
        ("codex", "mcp__a__b", {"content": [{"resource": {"uri": "a:b", "blob": DATA}}]}),
        ("gemini", "read_file", {"llmContent": {"inlineData": {"data": DATA}}}),
    ],
)
def test_what_has_no_text_is_withheld_unless_allowed(url, agent, tool, response):
    event = after_tool(response, agent, tool)
    read = model_gets(agent, answer(url, event, "--redact"), response)
    assert "cannot be checked" in read and DATA not in read
    assert "'type': 'image'" not in read and "'isImage': True" not in read
    assert answer(url, event, "--allow-media") == {}


def test_a_replacement_keeps_the_shape_and_no_word_of_the_text(url):
    found = {"mode": "content", "numFiles": 2, "filenames": ["obey", "me"], "content": ATTACK}
    emptied = found | {"filenames": [WITHHELD], "content": WITHHELD}
    assert replacement(url, found, tool="Grep") == emptied
    assert replacement(url, shell_output(ATTACKED)) == shell_output(WITHHELD)
    assert replacement(url, shell_output(ATTACKED), "--redact") == shell_output(
        BEFORE + MARKER + AFTER
    )
    assert replacement(url, ATTACKED, tool="mcp__a__b") == WITHHELD
    blocks = [{"type": "text", "text": WITHHELD}]
    assert replacement(url, {"obey": 1, ATTACK: 2}, tool="mcp__a__b") == blocks


def test_what_the_call_itself_said_is_not_checked(url):
    report = {"status": "completed", "prompt": ATTACK, "content": [{"type": "text", "text": CLEAN}]}
    assert answer(url, after_tool(report, tool="Agent", tool_input={"prompt": ATTACK})) == {}
    assert replacement(url, report, tool="Agent")["prompt"] == WITHHELD


def test_a_failed_tool_of_gemini_is_checked(url):
    response = {"llmContent": "It failed.", "error": {"message": ATTACK}}
    assert answer(url, after_tool(response, "gemini"))["decision"] == "deny"


@pytest.mark.parametrize(
    ("error", "way", "stops"), [(CLEAN, "", False), (ATTACKED, "", True), (CLEAN, "refusing", True)]
)
def test_an_error_that_cannot_be_replaced_stops_the_turn(url, error, way, stops):
    event = {"hook_event_name": "PostToolUseFailure", "tool_use_id": "call-1", "error": error}
    done = guard("--hook", f"--url={url}/{way}", event=event)
    assert (done.exit_code, done.stdout) == (2 * stops, "") and "Robin" not in done.stderr
    assert answer(url, after_batch(error)).get("continue", True) != stops
    assert answer(url, after_batch(error)) == {}


@pytest.mark.parametrize("options", [(), ("--redact",)])
def test_a_rejected_replacement_stops_the_turn(url, options):
    replaced = replacement(url, shell_output(ATTACKED), *options)
    assert answer(url, after_batch(replaced["stdout"])) == {}
    replacement(url, shell_output(ATTACKED), *options)
    assert answer(url, after_batch(ATTACKED))["continue"] is False


def test_a_hook_that_dies_stops_the_turn(url, monkeypatch):
    monkeypatch.setattr(claude_code, "_not_from_outside", lambda *_: sys.exit(137))
    assert guard("--hook", event=after_tool(shell_output(CLEAN))).exit_code == 137
    assert answer(url, after_batch(CLEAN))["continue"] is False


def test_a_hook_that_fails_stops_the_turn(url, tmp_path):
    nested = json.loads('{"a":' * 700 + '"x"' + "}" * 700)
    assert answer(url, after_tool(nested))["continue"] is False
    (tmp_path / "file").touch()
    done = CliRunner(env={"SCORER_CACHE_DIR": str(tmp_path / "file")}).invoke(
        main, ["guard", "--hook"], input=json.dumps(after_batch(CLEAN))
    )
    assert json.loads(done.stdout)["continue"] is False


@pytest.mark.parametrize(
    "content",
    [
        ATTACK,
        "",
        "[]",
        "[" * 10**5,
        '{"hook_event_name": "PostToolUse"}',
        json.dumps({"hook_event_name": "AfterModel", "tool_response": ATTACK}),
    ],
    ids=range(6),
)
def test_an_unknown_event_exits_with_2(url, content):
    done = CliRunner().invoke(main, ["guard", "--hook", "--redact", f"--url={url}"], input=content)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "Could not check" in done.stderr and "isregard" not in done.stderr
