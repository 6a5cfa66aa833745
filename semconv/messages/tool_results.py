"""A tool's result, taken out of the wrappers whose ids and times differ from call to call."""

import re
from typing import Any, Final

from xxhash import xxh3_64_hexdigest

from ..values import content, dig, first, is_list, is_map, parse

_FAILED: Final = ("error", "error-text", "error-json", "execution-denied")
_WRAPPED: Final = re.compile(
    r'\[?\{ ?"(?:type|text|json|lc|graph|content|blocks|result|_?meta|isError|id": ?"[^"]*", ?"name)"'
)
_TOOL_MESSAGE: Final = re.compile(
    r"(?: name='[^']*')?(?: id='[^']*')? tool_call_id='[^']*'(?: status='error')?$"
)
"""What follows the content where LangChain's ToolMessage was written with `str`."""
_MAX_REPR_END: Final = 512
_IMAGES: Final = ("image", "image_url", "input_image", "computer_screenshot", "image-data", "media", "blob")
_IMAGE_DATA: Final = ("source", "image_url", "image", "data", "content", "file_id")
_AS_LETTERS: Final = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


def flagged(wrapper: dict[str, Any]) -> bool:
    """Whether a result's wrapper marks it as a failure."""
    flags = (wrapper.get("is_error"), wrapper.get("isError"), wrapper.get("error"))
    return True in flags or wrapper.get("status") == "error"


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
        elif "blocks" in value and "raw_output" in value:  # LlamaIndex's ToolOutput
            failed |= flagged(value)
            value = value["blocks"]
        elif value.keys() == {"graph", "update", "resume", "goto"}:  # LangGraph's Command
            value = _last_tool_message(dig(value, "update", "messages"))
        elif value.keys() == {"id", "name", "response"}:  # Google ADK's function response
            value = value["response"]
        elif len(value) == 2 and value.get("type") in ("text", "json", "content", *_FAILED):  # Vercel
            failed |= value["type"] in _FAILED
            value = value.get("value", value)
        elif len(value) == 1 and "result" in value:  # Gemini takes only objects as results.
            value = value["result"]
            if value is None:
                return "null", failed
        else:
            break
    blocks = value if is_list(value) else (value,) if _is_image(value) else ()
    texts = [_block_text(block) for block in blocks]
    if texts and None not in texts:
        return "\n".join(filter(None, texts)), failed or any(map(_command_failed, blocks))
    if any(text is None and _is_image(block) for text, block in zip(texts, blocks, strict=True)):
        return None, failed  # The image was not captured, so it may well have changed.
    return content(value), failed


def _last_tool_message(messages: Any) -> Any:
    """A handoff puts the whole history before the tool's message, and other messages may follow it."""
    for message in reversed(messages) if is_list(messages) else (messages,):
        if any(dig(message, *inside, "tool_call_id") for inside in ((), ("data",), ("kwargs",))):
            return message
    return None


def _is_image(block: Any) -> bool:
    return is_map(block) and (block.get("type") in _IMAGES or block.keys() == {"image"})


def _image_text(block: dict[str, Any]) -> str | None:
    """A hash in letters alone, because the loop rule overlooks what looks like an id or a number."""
    data = content(first(block, _IMAGE_DATA))
    if not data or (len(data) < 200 and "REDACTED" in data):
        return None
    return f"[image {xxh3_64_hexdigest(data.encode()).translate(_AS_LETTERS)}]"


def _command_failed(block: Any) -> bool:
    return dig(block, "outcome", "type") == "timeout" or bool(dig(block, "outcome", "exit_code"))


def _block_text(block: Any) -> str | None:
    if not is_map(block):
        return None
    if block.get("type") == "text":
        return content(block.get("text", block.get("content")))
    if _is_image(block):
        return _image_text(block)
    if "stdout" in block and "outcome" in block:  # One command of OpenAI's shell tool
        return "\n".join(filter(None, (content(block["stdout"]), content(block.get("stderr")))))
    return content(dig(block, "text") or dig(block, "json")) if len(block) == 1 else None


def read_result(value: Any) -> tuple[str | None, bool]:
    """As `unwrap`, for a span's attribute. JSON text is decoded only if it may be a wrapper."""
    if type(value) is not str:
        return unwrap(value)
    if _WRAPPED.match(value) and (decoded := parse(value)) is not None:
        return unwrap(decoded)
    if value.startswith("content=") and (message := _TOOL_MESSAGE.search(value, len(value) - _MAX_REPR_END)):
        return value[len("content=") : message.start()].strip("'\""), "status='error'" in message[0]
    return content(value), False
