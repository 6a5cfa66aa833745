"""smolagents writes each tool call, even a reply's code, and its result into the prompt as plain text."""

import re
from typing import Any, Final

from .message import read_message, role_of

RESULT_OPENS: Final = ("Observation:\n", "Call id: ")
"""How a message in the user's role begins if it holds a tool's result or error."""
CODE_TOOL: Final = "python_interpreter"
"""The name under which it runs the code in a reply."""
_CALLS_OPEN: Final = "Calling tools:\n"
_NEXT_TASK: Final = "\nNew task:\n"
_CALL: Final = re.compile(
    rf"\A{_CALLS_OPEN}\[\{{'id': '(?P<id>[^']+)', 'type': 'function', "
    r"'function': \{'name': '(?P<name>[^']+)', 'arguments': (?P<arguments>.*)\}\}\]\Z"
)


def written_calls(text: Any) -> list[dict[str, str]]:
    """The call in a text that is the Python repr of one."""
    found = _CALL.search(text) if isinstance(text, str) else None
    return [found.groupdict()] if found else []


def as_exchange(asked: Any, answered: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Two messages as a provider gets them, as a tool call and its result. None if they are not that."""
    said = read_message(asked, "assistant").text if role_of(asked) == "assistant" else ""
    if not (calls := written_calls(said[said.rfind(_CALLS_OPEN) :])):
        return None
    call_id = calls[0]["id"]
    # Messages of one role are joined, so the user's next task may follow the result.
    result, joint, task = read_message(answered, "user").text.partition(_NEXT_TASK)
    parts = [{"type": "tool_result", "id": call_id, "content": result.removeprefix(f"Call id: {call_id}\n")}]
    parts += [{"type": "text", "text": joint.lstrip() + task}] if joint else []
    return {"role": "assistant", "tool_calls": calls}, {"role": "user", "content": parts}
