"""Codex's hooks. They can refuse a prompt or a tool, but cannot end a turn."""

from typing import Final

from ..messages.tool_results import read_result
from ..providers.bodies import Body
from .dialect import HookDialect, added_context, denied_tool


def _stop(event: str, reason: str) -> Body:
    if event == "UserPromptSubmit":
        return {"decision": "block", "reason": reason}
    for_model = f"{reason} Every further tool call in this turn will be denied, so end the turn now."
    answer = denied_tool(for_model) if event == "PreToolUse" else added_context(event, for_model)
    return {"systemMessage": reason} | answer


def _is_of_another_thread(session: str, payload: Body) -> bool:
    """A review or a sub-agent names its parent's session, and only its transcript's name has its own id."""
    path = payload.get("transcript_path")
    return isinstance(path, str) and session not in path


CODEX: Final = HookDialect(
    "codex",
    {"UserPromptSubmit": "prompt", "PreToolUse": "call", "PostToolUse": "result", "Stop": "end"},
    "Bash",
    lambda payload: read_result(payload.get("tool_response")),
    _stop,
    "Run `codex app-server daemon restart` in the shell that you start codex from, and restart codex.",
    counted_apart=_is_of_another_thread,
)
