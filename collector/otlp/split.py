"""Walking and counting a request's items, and dividing a request that is too large for its receiver."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .signals import SIGNALS, Request, Signal

_FRAMING = 6
"""The most that a tag and a length add to a nested message."""


class EncodedRequest(NamedTuple):
    """A request's bytes, and how many spans, log records or metrics it holds."""

    data: bytes
    items: int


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
    return [
        EncodedRequest(part.SerializeToString(), count_items(signal, part))
        for part in split(signal, request, limit, pause)
    ]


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
) -> Iterator[Request]:
    """The same items in order, under the same resources and scopes. An item over the limit goes alone.

    They are taken out of `request`, since a copy of a large one would hold up all other threads.
    """
    groups, scopes, items = SIGNALS[signal].levels
    all_groups, bare_request = _take(request, groups)
    part: Any = None
    size = 0
    for group in all_groups:
        its_scopes, bare_group = _take(group, scopes)
        for scope in its_scopes:
            its_items, bare_scope = _take(scope, items)
            heading = len(bare_group) + len(bare_scope) + 2 * _FRAMING
            target: Any = None
            for item in its_items:
                pause()
                added = item.ByteSize() + _FRAMING
                if part is None or size + added + heading * (target is None) > limit:
                    if part is not None:
                        yield part
                    part, size, target = request.FromString(bare_request), len(bare_request), None
                if target is None:
                    new_group = getattr(part, groups).add()
                    new_group.MergeFromString(bare_group)
                    new_scope = getattr(new_group, scopes).add()
                    new_scope.MergeFromString(bare_scope)
                    target = getattr(new_scope, items)
                    size += heading
                target.append(item)
                size += added
    if part is not None:
        yield part


def _take(message: Any, field: str) -> tuple[list[Any], bytes]:
    """A repeated field's entries, and the encoding of all else in the message, unknown fields included."""
    entries = getattr(message, field)[:]
    message.ClearField(field)
    return entries, message.SerializeToString()
