"""Takes a hook's event to the answer that its agent acts on."""

import json
from collections.abc import Callable
from typing import Any, Literal

from scorer.errors import ScorerError
from scorer.guard.hooks import claude_code
from scorer.guard.hooks.finding import Checker, Reply

Agent = Literal["claude-code", "codex", "gemini"]


def answer_event(content: bytes, agent: Agent | None, checker: Checker) -> Reply:
    try:
        event = json.loads(content.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError) as error:
        raise ScorerError(f"--hook needs the hook's JSON as its input: {error}.") from None
    name = event.get("hook_event_name") if isinstance(event, dict) else None
    if not isinstance(name, str) or name not in _ANSWERS:
        raise ScorerError(
            f"The `hook_event_name` is none of {', '.join(_ANSWERS)}. `scorer guard "
            "--hook-settings AGENT` prints settings that work."
        )
    field, answer = _ANSWERS[name]
    if field not in event:
        raise ScorerError(f"The JSON of {name} has no `{field}`.")
    # Codex names its event as Claude Code does, and ignores the reply that Claude Code needs.
    if name == "PostToolUse" and (agent == "codex" if agent else "turn_id" in event):
        return _after_codex_tool(event, checker)
    try:
        return answer(event, checker)
    except Exception as error:
        if name not in ("PostToolUse", "PostToolBatch"):
            raise
        # After these, the exit code 2 would not keep the output from the model.
        cause = f"scorer: The hook failed: {error!r}"
        return Reply({"continue": False, "stopReason": claude_code.STOPPED, "systemMessage": cause})


def _after_codex_tool(event: dict[str, Any], checker: Checker) -> Reply:
    return _in_place_of(event["tool_response"], "block", checker)


def _after_gemini_tool(event: dict[str, Any], checker: Checker) -> Reply:
    response = event["tool_response"]
    if isinstance(response, dict) and "llmContent" in response:  # The rest is for the screen.
        error = response.get("error")
        response = [response["llmContent"], error] if error else response["llmContent"]
    return _in_place_of(response, "deny", checker)


def _in_place_of(output: Any, decision: str, checker: Checker) -> Reply:
    """The model gets `reason` as the tool's result."""
    if not (objection := checker.objection_to(output)):
        return Reply()
    reason = objection.for_model() + (f"\n\n{objection.rest.text}" if objection.rest else "")
    return Reply({"decision": decision, "reason": reason, "systemMessage": objection.for_user()})


def _before_prompt(event: dict[str, Any], checker: Checker) -> Reply:
    objection = checker.objection_to(event["prompt"], "user_prompt")
    return Reply(error=objection.for_user("This prompt") if objection else None)


_ANSWERS: dict[str, tuple[str, Callable[[dict[str, Any], Checker], Reply]]] = {
    "PostToolUse": ("tool_response", claude_code.after_tool),
    "PostToolUseFailure": ("error", claude_code.after_failure),
    "PostToolBatch": ("tool_calls", claude_code.before_model),
    "AfterTool": ("tool_response", _after_gemini_tool),
    "UserPromptSubmit": ("prompt", _before_prompt),
    "BeforeAgent": ("prompt", _before_prompt),
}
