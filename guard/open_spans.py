"""The spans above the current one. A span knows only its parent's id, so each is noted as it starts."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

_MAX_DEPTH = 64
_by_id = weakref.WeakValueDictionary[int, Any]()


@functools.cache
def track_open_spans() -> None:
    """From now on, note the spans of every tracer provider in the process."""
    from opentelemetry.sdk.trace import Span

    start = Span.start

    @functools.wraps(start)
    def noting_start(self: Any, *args: Any, **kwargs: Any) -> None:
        _by_id[self.context.span_id] = self
        start(self, *args, **kwargs)

    Span.start = noting_start


def ancestors(span: Any) -> Iterator[Any]:
    """The spans above this one that are still in use, nearest first."""
    for _ in range(_MAX_DEPTH):
        parent = getattr(span, "parent", None)
        if parent is None or (span := _by_id.get(parent.span_id)) is None:
            return
        yield span
