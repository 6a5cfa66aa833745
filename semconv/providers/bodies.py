"""Reading and editing a JSON body. The caller still owns it, so an edit copies what it changes."""

import json
from contextlib import suppress
from typing import Any, cast

import msgspec

Body = dict[str, Any]


def decode(data: bytes | str) -> Body:
    """The JSON object in `data`, or an empty one. Judging anything else is left to the provider."""
    # The second takes what Python's own encoder writes and JSON forbids: NaN, and half of a character.
    for loads in (msgspec.json.decode, json.loads) if data else ():
        with suppress(ValueError, RecursionError):
            return as_object(loads(data))
    return {}


def encode(value: object) -> bytes:
    """A value as JSON."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Text that was cut in the middle of a character.
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")


def as_object(value: object) -> Body:
    return cast(Body, value) if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return list(cast("list[Any]", value)) if isinstance(value, list | tuple) else []


def objects(value: object) -> list[Body]:
    """The JSON objects in a list."""
    return [cast(Body, item) for item in as_list(value) if isinstance(item, dict)]


def whole_number(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def get(body: Body, path: str) -> Any:
    """The value at a dotted path, or None."""
    key, _, rest = path.partition(".")
    return get(as_object(body.get(key)), rest) if rest else body.get(key)


def edited(body: Body, path: str, value: object) -> Body:
    """A copy with `value` at a dotted path. None removes the field, and any object that this empties."""
    key, _, rest = path.partition(".")
    if rest:
        value = edited(as_object(body.get(key)), rest, value) or None
    return (
        {name: kept for name, kept in body.items() if name != key} if value is None else body | {key: value}
    )
