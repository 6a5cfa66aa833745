"""Gemini CLI's hooks. Any of them can end the turn."""

import re
from typing import Final

from ..messages.tool_results import read_result
from ..providers.bodies import Body
from ..values import dig
from .dialect import HookDialect

_WRAPPING: Final = re.compile(r"\A<untrusted_context>\n|\nProcess Group PGID: \d+|\n</untrusted_context>\Z")
_EXIT_CODE: Final = re.compile(r"\nExit Code: -?[1-9]\d*\Z")


def _read_result(payload: Body) -> tuple[str | None, bool]:
    """A command counts as a success whatever its exit code, and its output ends in a fresh process id."""
    response = payload.get("tool_response")
    text, failed = read_result(dig(response, "llmContent"))
    text = text and _WRAPPING.sub("", text)
    return text, bool(failed or dig(response, "error") or (text and _EXIT_CODE.search(text[-40:])))


def _stop(event: str, reason: str) -> Body:
    if event == "BeforeAgent":
        return {"decision": "deny", "reason": reason}
    return {"continue": False, "stopReason": reason}


GEMINI_CLI: Final = HookDialect(
    "gemini-cli",
    {"BeforeAgent": "prompt", "BeforeTool": "call", "AfterTool": "result", "AfterAgent": "end"},
    "run_shell_command",
    _read_result,
    _stop,
    "Restart Gemini CLI.",
    lambda payload: payload.get("prompt_response") not in (None, "", "[no response text]"),
    counts_failures=True,
)
