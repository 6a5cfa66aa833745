"""Estimating tokens with no tokeniser. The estimate errs high, since a budget reserves by it."""

import math
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, cast

from ..events import CACHE_SECONDS, LONG_CACHE_SECONDS

MEDIA_TOKENS: Final = 1600
"""What an image, a sound or a file counts as, whatever the length of its encoding."""
_FRAME_TOKENS = 3

# A part's type, and the keys of which it must have one. A tool's arguments may well have such a `type` too.
_IMAGE_PARTS = {
    "image": ("source", "image"),
    "image_url": ("image_url",),
    "input_image": ("image_url", "file_id"),
    "computer_screenshot": ("image_url", "file_id"),
    "image_generation_call": ("result", "id"),
}
_FILE_PARTS = {
    "document": ("source",),
    "file": ("file",),
    "input_file": ("file_data", "file_id", "file_url"),
    "input_audio": ("input_audio",),
    "video_url": ("video_url",),
    "container_upload": ("file_id",),
    "item_reference": ("id",),
}
_BEDROCK_PARTS = frozenset({"image", "document", "video", "audio"})
_GEMINI_PARTS = frozenset({"inlineData", "inline_data", "fileData", "file_data"})
_ENCRYPTED_KEYS = frozenset({"signature", "encrypted_content", "thoughtSignature", "redactedContent"})

# Each byte's tokens, set against cl100k_base and o200k_base on text in some fifty languages.
_SCALE = 50
_BYTE_COSTS = (
    (range(128), 0.8),
    (b"abcdefghijklmnopqrstuvwxyz", 0.2),
    (b"abdgilu", 0.42),  # Letters that are commoner in languages which tokenisers split finely.
    (b"vwy", 0.7),
    (b"jkqxz", 0.9),
    (b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", 0.9),
    (b"0123456789", 1.0),
    (b" ", 0.2),
    (range(0xC0, 0xE0), 2.2),  # The first byte of a character tells its script.
    (b"\xd0\xd1", 0.7),  # Cyrillic.
    (b"\xce\xcf\xd7\xd8\xd9", 1.2),  # Greek, Hebrew and Arabic.
    (range(0xE0, 0xF0), 1.5),
    (b"\xe0\xe1", 3.0),  # The scripts of South and South-East Asia, Georgia and Ethiopia.
    (b"\xe2", 2.6),  # Symbols.
    (range(0xF0, 0x100), 3.0),
)
_COST_OF = {byte: round(cost * _SCALE) for group, cost in _BYTE_COSTS for byte in group}
_COSTS = bytes(_COST_OF.get(byte, 0) for byte in range(256))
_SHAPES = bytes.maketrans(b"bcdefghijklmnopqrstuvwxyz123456789", b"a" * 25 + b"0" * 9)
_NUMBER, _NUMBER_COST = b" 0", 0.8
_LONG_RUN, _LONG_RUN_COST = b"a" * 20, 5
"""A space never joins the number after it, and a long run of letters is no word."""
_WELL_KNOWN_SCRIPTS = (b"\xe0\xa4", b"\xe0\xa5", b"\xe0\xb8", b"\xe0\xb9")
"""Devanagari and Thai take far fewer tokens than the other scripts that share their first byte."""
_WELL_KNOWN_DISCOUNT = 1.6


class ContentSize(NamedTuple):
    """An estimate of some content's tokens, and a count of what makes the estimate uncertain."""

    tokens: int = 0
    images: int = 0
    files: int = 0
    """Documents, sounds and videos, whose tokens cannot be told from the request."""
    encrypted_chars: int = 0
    """The model's earlier reasoning, which the provider may decrypt and bill as input."""
    cache_seconds: int = 0
    """The longest that a cache mark in it asks the provider to keep the prompt. 0 where it has none."""


def estimate_tokens(text_or_messages: object) -> int:
    """A cautious token count of a text, or of any provider's messages, tools or request."""
    return measure(text_or_messages).tokens


def measure(content: object) -> ContentSize:
    """As `estimate_tokens`, with the media and the encrypted reasoning that the content holds."""
    tokens = encrypted = cache = 0
    media: list[str] = []
    pending = [content]
    while pending:
        match item := pending.pop():
            case str() if item.startswith("data:") and ";base64," in item[:100]:
                media.append("image" if item.startswith("data:image") else "file")
            case str():
                tokens += _text_tokens(item)
            case list() | tuple():
                pending += cast("list[object]", item)
            case int() | float():
                tokens += 3
            case bytes():
                media.append("file")
            case dict() | Mapping():  # The first is the quicker to tell.
                fields = cast("Mapping[Any, Any]", item)
                if mark := fields.get("cache_control") or fields.get("cachePoint"):
                    cache = max(cache, cache_seconds(mark))
                if kind := _media_kind(fields):
                    media.append(kind)
                    continue
                tokens += _FRAME_TOKENS
                for key, value in fields.items():
                    if key in _ENCRYPTED_KEYS and isinstance(value, str | bytes):
                        encrypted += len(value)
                    elif value is not None and key != "cache_control":
                        pending += (value,) if key in ("role", "content", "text") else (key, value)
            case _:
                if is_pydantic_model(item):
                    pending.append(dict(cast(Any, item)))
    return ContentSize(
        tokens + MEDIA_TOKENS * len(media), media.count("image"), media.count("file"), encrypted, cache
    )


def is_pydantic_model(value: object) -> bool:
    """Whether it is such an object as providers' SDKs return. It does not import pydantic to find out."""
    return hasattr(type(value), "model_fields_set")


def cache_seconds(mark: object) -> int:
    """The lifetime that Anthropic's `cache_control` or Bedrock's `cachePoint` asks for, or 0 for no mark."""
    return 0 if not mark else LONG_CACHE_SECONDS if _field(mark, "ttl") == "1h" else CACHE_SECONDS


def _text_tokens(text: str) -> int:
    data = text.encode(errors="replace")
    shapes = data.translate(_SHAPES)
    extra = shapes.count(_NUMBER) * _NUMBER_COST + shapes.count(_LONG_RUN) * _LONG_RUN_COST
    if not text.isascii():
        extra -= _WELL_KNOWN_DISCOUNT * sum(map(data.count, _WELL_KNOWN_SCRIPTS))
    return math.ceil(sum(data.translate(_COSTS)) / _SCALE + extra)


def _media_kind(part: Mapping[Any, Any]) -> str:
    """`image`, `file`, or "" for anything that is counted as text."""
    kind = part.get("type")
    if isinstance(kind, str):
        if any(key in part for key in _IMAGE_PARTS.get(kind, ())):
            return "image"
        is_file = any(key in part for key in _FILE_PARTS.get(kind, ()))
        return "file" if is_file and _field(part.get("source"), "type") not in ("text", "content") else ""
    for key, value in part.items():
        if key in _BEDROCK_PARTS and (source := _field(value, "source")):
            return "image" if key == "image" else "" if _field(source, "text") else "file"
        if key in _GEMINI_PARTS and value and not _field(value, "type"):
            mime_type = str(_field(value, "mimeType") or _field(value, "mime_type"))
            return "image" if mime_type.startswith("image/") else "file"
    return ""


def _field(holder: object, key: str) -> object:
    return cast("Mapping[str, object]", holder).get(key) if isinstance(holder, Mapping) else None
