"""The settings that make an agent run the hook after every tool, and refuse the tools whose
output the agent would not show to it."""

import json
import math
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from scorer.guard.hooks.events import Agent

CODEX_REQUIREMENTS = "/etc/codex/requirements.toml"
INSTRUCTIONS: dict[Agent, str] = {
    "claude-code": "Merge this into .claude/settings.local.json, or ~/.claude/settings.json.",
    "codex": f"""\
Merge this into ~/.codex/hooks.json, then trust it with /hooks. Until you do, Codex skips it.
Codex shows no hook a web search, a running command's output or an MCP tool's error. So these
settings refuse MCP tools, and refuse commands until {CODEX_REQUIREMENTS} has:

allowed_web_search_modes = ["disabled"]
[features]
unified_exec = false""",
    "gemini": "Merge this into ~/.gemini/settings.json.",
}
_SPARE_SECONDS = 30  # An agent shows the output if it has to end the hook, so the hook ends first.
_BROKEN = "The scorer hook could not run, so the output of a tool was not checked."


def hook_settings(agent: Agent, options: Sequence[str], timeout: float) -> dict[str, Any]:
    # Without -P, a file such as json.py in the agent's folder would run as part of the hook.
    program = [sys.executable, "-P", "-m", "scorer", "guard", "--hook"]
    command = shlex.join([*program, f"--agent={agent}", f"--timeout={timeout:g}", *options])
    settings_of = {"claude-code": _claude_code, "codex": _codex, "gemini": _gemini}[agent]
    return settings_of(command, math.ceil(timeout) + _SPARE_SECONDS)


def _claude_code(command: str, seconds: int) -> dict[str, Any]:
    stop = _echo({"continue": False, "stopReason": f"{_BROKEN} Use /rewind or /clear."})
    return {
        "hooks": {
            "PostToolUse": [_hook(f"{command} || {stop}", timeout=seconds)],
            "PostToolUseFailure": [_hook(command, timeout=seconds)],
            "PostToolBatch": [_hook(f"{command} || {stop}", timeout=seconds, onFailure="block")],
        },
        "permissions": {"deny": ["Monitor"]},  # Its events reach the model as notifications.
    }


def _codex(command: str, seconds: int) -> dict[str, Any]:
    def refuse(cause: str) -> str:
        reason = f"scorer cannot check {cause}. Tell the user: `scorer guard --hook-settings codex`"
        return _echo({"decision": "block", "reason": f"{reason} explains it."})

    commands_end = f"grep -qs '^[^#]*unified_exec *= *false' {shlex.quote(CODEX_REQUIREMENTS)}"
    block = _echo({"decision": "block", "reason": _BROKEN})
    return {
        "hooks": {
            "PreToolUse": [
                _hook(f"{commands_end} || {refuse('the output of a running command')}", "Bash"),
                _hook(refuse("the error of an MCP tool"), ".*mcp_.*"),
            ],
            "PostToolUse": [_hook(f"{command} || {block}", timeout=seconds, onFailure="block")],
        }
    }


def _gemini(command: str, seconds: int) -> dict[str, Any]:
    deny = _echo({"decision": "deny", "reason": _BROKEN})
    return {"hooks": {"AfterTool": [_hook(f"{command} || {deny}", timeout=seconds * 1000)]}}


def _hook(command: str, tools: str = "*", **fields: Any) -> dict[str, Any]:
    return {"matcher": tools, "hooks": [{"type": "command", "command": command, **fields}]}


def _echo(answer: dict[str, Any]) -> str:
    """The shell can answer when Python cannot, as after an uninstall."""
    return f"echo {shlex.quote(json.dumps(answer))}"
