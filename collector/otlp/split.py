"""Walking and counting a request's items, and dividing a request that is too large for its receiver."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from google.protobuf.wrappers_pb2 import UInt64Value

from .signals import SIGNALS, Request, Signal

_FRAMING = 6
"""The most that a tag and a length add to a nested message."""
_GROUP_TAG, _SCOPE_TAG, _ITEM_TAG = b"\x0a", b"\x12", b"\x12"
"""In every signal, the three `levels` are the fields numbered 1, 2 and 2."""


class EncodedRequest(NamedTuple):
    """A request's bytes, and how many spans, log records or metrics it holds."""

    data: bytes
    items: int


class _Scope(NamedTuple):
    """Some encoded items, with the encodings of their group and their scope without any item."""

    group: bytes
    scope: bytes
    items: list[bytes]


def encode_parts(
    signal: Signal,
    request: Request,
    limit: int,
    data: bytes | None = None,
    size: int = 0,
    pause: Callable[[], None] = lambda: None,
) -> list[EncodedRequest]:
    """The request in parts of `limit` bytes at most. It is used up.

    `data` is its own encoding if that is at hand, and `size` about how long that is. `pause` is called
    between the items of a request that is split.
    """
    if size <= limit and len(data := data or request.SerializeToString()) <= limit:
        return [EncodedRequest(data, count_items(signal, request))]
    return list(split(signal, request, limit, pause))


def halve(signal: Signal, data: bytes) -> list[EncodedRequest]:
    """An encoded request in smaller parts: two or three, unless its items are of very different sizes."""
    return encode_parts(signal, SIGNALS[signal].request.FromString(data), len(data) // 2, data)


def each_item(signal: Signal, request: Request) -> Iterator[Any]:
    """A request's spans, log records or metrics, without their resources and scopes."""
    groups, scopes, items = SIGNALS[signal].levels
    for group in getattr(request, groups):
        for scope in getattr(group, scopes):
            yield from getattr(scope, items)


def count_items(signal: Signal, request: Request) -> int:
    """How many spans, log records or metrics it holds."""
    groups, scopes, items = SIGNALS[signal].levels
    return sum(
        len(getattr(scope, items)) for group in getattr(request, groups) for scope in getattr(group, scopes)
    )


def split(
    signal: Signal, request: Request, limit: int, pause: Callable[[], None] = lambda: None
) -> Iterator[EncodedRequest]:
    """The same items in order, under the same resources and scopes. An item over the limit goes alone.

    They are taken out of `request` and encoded one by one, since encoding megabytes at once would hold up
    all other threads.
    """
    groups, scopes, items = SIGNALS[signal].levels
    all_groups, bare_request = _take(request, groups)
    part: list[_Scope] = []
    size = len(bare_request)
    for group in all_groups:
        its_scopes, bare_group = _take(group, scopes)
        for scope in its_scopes:
            its_items, bare_scope = _take(scope, items)
            heading = len(bare_group) + len(bare_scope) + 2 * _FRAMING
            target: list[bytes] = []
            for item in its_items:
                pause()
                added = len(data := item.SerializeToString()) + _FRAMING
                if part and size + added + heading * (not target) > limit:
                    yield _joined(bare_request, part)
                    part, size, target = [], len(bare_request), []
                if not target:
                    part.append(_Scope(bare_group, bare_scope, target))
                    size += heading
                target.append(data)
                size += added
    if part:
        yield _joined(bare_request, part)


def _joined(bare_request: bytes, part: list[_Scope]) -> EncodedRequest:
    """A message's encoding is that of its fields, in any order."""
    pieces = [bare_request]
    for group, scope, items in part:
        framed = [piece for item in items for piece in _nested(_ITEM_TAG, item)]
        pieces += _nested(_GROUP_TAG, group, *_nested(_SCOPE_TAG, scope, *framed))
    return EncodedRequest(b"".join(pieces), sum(len(each.items) for each in part))


def _nested(tag: bytes, *pieces: bytes) -> tuple[bytes, ...]:
    """The pieces of a message as a field of another: its tag, its length as a varint, and then itself."""
    length = UInt64Value(value=sum(map(len, pieces))).SerializeToString()[1:] or b"\0"
    return (tag, length, *pieces)


def _take(message: Any, field: str) -> tuple[list[Any], bytes]:
    """A repeated field's entries, and the encoding of all else in the message, unknown fields included."""
    entries = getattr(message, field)[:]
    message.ClearField(field)
    return entries, message.SerializeToString()
