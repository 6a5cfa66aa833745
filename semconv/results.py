"""A tool's result, taken out of the wrappers whose ids and times differ from call to call."""

import re
from typing import Any, Final

from .values import content, dig, is_list, is_map, parse

_FAILED: Final = ("error", "error-text", "error-json", "execution-denied")
_WRAPPED: Final = re.compile(r'\[?\{ ?"(?:type|text|json|lc|content|result|_?meta|isError)"')


def flagged(wrapper: dict[str, Any]) -> bool:
    return True in (wrapper.get("is_error"), wrapper.get("isError")) or wrapper.get("status") == "error"


def unwrap(value: Any) -> tuple[str | None, bool]:
    """The result's text, and whether a wrapper marks it as a failure."""
    failed = False
    for _ in range(4):
        if not is_map(value):
            break
        if value.get("type") == "tool" and is_map(value.get("data")):  # LangChain's ToolMessage
            value = value["data"]
        elif "lc" in value and is_map(value.get("kwargs")):  # The same, in its other serial form
            value = value["kwargs"]
        elif "content" in value and not value.keys().isdisjoint(("tool_call_id", "isError", "is_error")):
            failed |= flagged(value)
            value = value["content"] or value.get("structuredContent") or ""
        elif len(value) == 2 and value.get("type") in ("text", "json", "content", *_FAILED):  # Vercel
            failed |= value["type"] in _FAILED
            value = value.get("value", value)
        elif len(value) == 1 and "result" in value:  # Gemini takes only objects as results.
            value = value["result"]
            if value is None:
                return "null", failed
        else:
            break
    if is_list(value) and value:
        texts = [_block_text(block) for block in value]
        if None not in texts:
            return "\n".join(filter(None, texts)), failed
    return content(value), failed


def _block_text(block: Any) -> str | None:
    if not is_map(block):
        return None
    if block.get("type") == "text":
        return content(block.get("text", block.get("content")))
    return content(dig(block, "text") or dig(block, "json")) if len(block) == 1 else None


def read_result(value: Any) -> tuple[str | None, bool]:
    """As `unwrap`, for a span's attribute. JSON text is decoded only if it may be a wrapper."""
    if type(value) is not str:
        return unwrap(value)
    if _WRAPPED.match(value) and (decoded := parse(value)) is not None:
        return unwrap(decoded)
    return content(value), False
