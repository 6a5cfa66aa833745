"""Claude Code's hooks. All but the one for a failed tool can end the turn."""

from typing import Final

from ..messages.tool_results import read_result
from ..providers.bodies import Body
from ..values import content, dig
from .dialect import HookDialect, added_context, denied_tool


def _read_result(payload: Body) -> tuple[str | None, bool]:
    if payload["hook_event_name"] == "PostToolUseFailure":
        return (None, False) if payload.get("is_interrupt") else (content(payload.get("error")), True)
    response = payload.get("tool_response")
    if dig(response, "stdout") is None or dig(response, "backgroundTaskId"):
        return read_result(response)
    return "\n".join(filter(None, (content(dig(response, part)) for part in ("stdout", "stderr")))), False


def _stop(event: str, reason: str) -> Body:
    if event == "UserPromptSubmit":
        return {"decision": "block", "reason": reason}
    if event == "PostToolUseFailure":
        return {"systemMessage": reason} | added_context(event, reason)
    # Ending the turn alone would let the tool run first.
    return {"continue": False, "stopReason": reason} | (denied_tool(reason) if event == "PreToolUse" else {})


CLAUDE_CODE: Final = HookDialect(
    "claude-code",
    {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PostToolUse": "result",
        "PostToolUseFailure": "result",
        "Stop": "end",
    },
    "Bash",
    _read_result,
    _stop,
    "Restart Claude Code.",
)
