"""Reading and editing a JSON body. The caller still owns it, so an edit copies what it changes."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from ..values import dig, is_list, is_map

Body = dict[str, Any]


def decode(data: bytes | str) -> Body:
    """The JSON object in `data`, or an empty one. Judging anything else is left to the provider."""
    try:
        return as_object(msgspec.json.decode(data))
    except (ValueError, RecursionError):
        # This also takes what Python's own encoder writes and JSON forbids: NaN, and half of a character.
        with suppress(ValueError, RecursionError):
            return as_object(json.loads(data))
    return {}


def encode(value: object) -> bytes:
    """A value as JSON."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Text that was cut in the middle of a character.
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")


def as_object(value: object) -> Body:
    """The value if it is a JSON object, or else an empty one."""
    return value if is_map(value) else {}


def as_list(value: object) -> list[Any]:
    """A copy of the value if it is a list, or else an empty one."""
    return list(value) if is_list(value) else []


def objects(value: object) -> list[Body]:
    """The JSON objects in a list."""
    return list(filter(is_map, value)) if value and is_list(value) else []


def whole_number(value: object) -> int | None:
    """The value if it is an integer from zero up."""
    return value if type(value) is int and value >= 0 else None


def get(body: Body, path: str) -> Any:
    """The value at a dotted path, or None."""
    return dig(body, *path.split(".")) if "." in path else body.get(path)


def edited(body: Body, path: str, value: object) -> Body:
    """A copy with `value` at a dotted path. None removes the field, and any object that this empties."""
    key, _, rest = path.partition(".")
    if rest:
        value = edited(as_object(body.get(key)), rest, value) or None
    return (
        {name: kept for name, kept in body.items() if name != key} if value is None else body | {key: value}
    )
