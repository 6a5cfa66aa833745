"""What a message's wording gives away. The guard and the readers of spans must agree on it exactly."""

import re
from typing import Final

ADVICE_TAG: Final = "spanbrake-notice"
"""The guard's advice to a model stands inside this tag, in the user's role."""

# Frameworks speak in the user's role: Google ADK to quote another agent, the others to ask for another try.
_FRAMEWORK_OPENS: Final = (
    f"<{ADVICE_TAG}>",
    "For context:",
    "Your previous response failed the application's validation",
    "You must format the previous response as structured output",
)
_FRAMEWORK_ENDS: Final = "Fix the errors and try again."
_ERROR_TEXT: Final = re.compile(
    r"""\s{0,8}(?:
        (?:error|exception|failed|fatal)\s?[:!]
      | error\ (?:executing|invoking|calling|running|while)\b
      | (?-i:[\w.]{1,80}(?:Error|Exception))[:(]
      | traceback\ \(most\ recent\ call\ last\)
      | an\ error\ occurred\b
      | \{\s*"error"\s*:\s*(?:"[^"]|\{\s*"|true)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_MISSING: Final = re.compile(r"not[ _]?found|does(?: not|n't) exist|no such|no \w+ (?:found|with)|\b404\b")
_BUSY: Final = re.compile(
    r"\b(?:(?<!error )(?<!while )(?:running|processing)"
    r"|pending|queued|waiting|in[ _-]?progress|not[ _](?:yet|ready))\b"
)
_BUSY_WORDS: Final = ("running", "processing", "pending", "queued", "waiting", "progress", "yet", "ready")
"""Most results hold none of these, which is far quicker to find out than to search with `_BUSY`."""
_STATUS_CHARS: Final = 400

HISTORY: Final = 6
"""How many earlier messages a `TurnStart` carries."""
ASKS_FOR_TOOL: Final = frozenset({"tool_call", "tool_calls", "tool-calls", "tool_use", "function_call"})
"""The finish reasons of a reply that asks for a tool."""


def reads_as_error(text: str | None) -> bool:
    """OpenAI's messages have no error flag, so a failure shows only in how the result begins."""
    return text is not None and _ERROR_TEXT.match(text) is not None


def reads_as_missing(text: str) -> bool:
    """Whether a failure says that the thing asked for is not there."""
    return len(text) <= _STATUS_CHARS and _MISSING.search(text.lower()) is not None


def reads_as_busy(text: str) -> bool:
    """Whether a result says that a job has not finished."""
    if len(text) > _STATUS_CHARS:
        return False
    text = text.lower()
    return any(map(text.__contains__, _BUSY_WORDS)) and _BUSY.search(text) is not None


def is_users_own(text: str, carries_results: bool) -> bool:
    """Whether a message with the role `user` holds the user's words."""
    # Some APIs join the user's next words to the results. Tagged text there is a framework's.
    if carries_results and text[:1] in ("", "<", "["):
        return False
    return not (text.startswith(_FRAMEWORK_OPENS) or text.endswith(_FRAMEWORK_ENDS))
