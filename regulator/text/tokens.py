"""Estimating tokens with no tokeniser. The estimate errs high, since a budget reserves by it."""

import math
from collections.abc import Mapping
from typing import Final, cast

from pydantic import BaseModel

MEDIA_TOKENS: Final = 1600
"""What an image, a sound or a file counts as, whatever the length of its encoding."""
_FRAME_TOKENS = 3
_MEDIA = {
    "image_generation_call",
    "image",
    "image_url",
    "input_image",
    "input_audio",
    "audio",
    "file",
    "input_file",
    "blob",
    "base64",
}
_OPAQUE_KEYS = {"signature", "encrypted_content", "cache_control"}

_SCALE = 20
_BYTE_COSTS = (
    (range(128), 0.8),
    (b"abcdefghijklmnopqrstuvwxyz", 0.25),
    (b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", 0.9),
    (b"0123456789", 0.9),
    (b" ", 0.2),
    (range(0xC0, 0xE0), 0.7),  # The first byte of a character tells its script.
    (range(0xE0, 0xF0), 1.4),
    (range(0xF0, 0x100), 3.0),
)
_COST_OF = {byte: round(cost * _SCALE) for group, cost in _BYTE_COSTS for byte in group}
_COSTS = bytes(_COST_OF.get(byte, 0) for byte in range(256))


def estimate_tokens(text_or_messages: object) -> int:
    """A cautious token count of a text, or of OpenAI's or Anthropic's messages, tools or request."""
    tokens = 0
    pending = [text_or_messages]
    while pending:
        match item := pending.pop():
            case str():
                tokens += MEDIA_TOKENS if _is_data_url(item) else _text_tokens(item)
            case BaseModel():
                pending.append(dict(item))
            case Mapping():
                fields = cast("Mapping[object, object]", item)
                kind = fields.get("type")
                if isinstance(kind, str) and kind in _MEDIA:
                    tokens += MEDIA_TOKENS
                    continue
                tokens += _FRAME_TOKENS
                for key, value in fields.items():
                    if value is not None and key not in _OPAQUE_KEYS:
                        pending += (value,) if key in ("role", "content", "text") else (key, value)
            case list() | tuple():
                pending += cast("list[object]", item)
            case bytes():
                tokens += MEDIA_TOKENS
            case int() | float():
                tokens += 3
            case _:
                pass
    return tokens


def _is_data_url(text: str) -> bool:
    return text.startswith("data:") and ";base64," in text[:100]


def _text_tokens(text: str) -> int:
    return math.ceil(sum(text.encode(errors="replace").translate(_COSTS)) / _SCALE)
