"""What Claude Code 2.1.358, Codex 0.177.3 and Gemini CLI 0.72.0 do with a hook."""

import json
import os
import re
import subprocess

from click.testing import CliRunner

from scorer.cli import main
from tests.guard.texts import ATTACK

AGENTS = {
    "claude-code": {"hook_event_name": "PostToolUse"},
    "codex": {"hook_event_name": "PostToolUse", "turn_id": "turn-1"},
    "gemini": {"hook_event_name": "AfterTool"},
}


def guard(*options, event=None):
    return CliRunner().invoke(main, ["guard", *options], input=json.dumps(event))


def after_tool(response, agent="claude-code", tool="Bash", **fields):
    call = {"tool_name": tool, "tool_use_id": "call-1", "tool_input": {"command": ATTACK}}
    return AGENTS[agent] | call | {"tool_response": response} | fields


def shell_output(text, agent="claude-code"):
    return {
        "claude-code": {"stdout": text, "stderr": "", "interrupted": False, "isImage": False},
        "codex": text,
        "gemini": {"llmContent": text, "returnDisplay": text},
    }[agent]


def model_gets(agent, reply, response):
    """By the agent's rules for a hook that exits with 0."""
    if agent == "claude-code":
        specific = reply.get("hookSpecificOutput", {})
        read = [specific.get("updatedToolOutput", response), specific.get("additionalContext")]
        return str(read) if reply.get("continue", True) else ""
    assert "hookSpecificOutput" not in reply  # Codex would ignore the whole reply.
    blocked = reply.get("decision") == {"codex": "block", "gemini": "deny"}[agent]
    return reply["reason"] if blocked else str(response)


def printed(agent, url, *options):
    done = guard(f"--hook-settings={agent}", f"--url={url}", *options)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def run_printed(settings, event, folder):
    (hook,) = (
        hook
        for group in settings["hooks"][event["hook_event_name"]]
        for hook in group["hooks"]
        if group["matcher"] == "*" or re.fullmatch(group["matcher"], event["tool_name"])
    )
    env = os.environ | {"PATH": os.defpath}
    command = ["/bin/sh", "-c", hook["command"]]
    done = subprocess.run(
        command, input=json.dumps(event), cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "{}")
