"""Replies from a framework's own cache, which repeat the usage of the call that first gave them."""

from typing import Any, Final

from ...regulator.events import SECOND
from ..raw import RawSpan
from ..spans.fields import Fields
from ..values import dig, label

_QUICKEST_SERVER: Final = SECOND // 2500
"""Through a framework's client, not even a server on the same machine answers sooner."""
_QUICKEST_PROVIDER: Final = SECOND // 20
"""No provider answers sooner, though a local model or a mock may."""
_SHORTEST_UNIQUE_ID: Final = 20
"""Providers' random response ids are at least this long. Two calls may share a shorter one by chance."""


def is_from_langchains_cache(usage: Any) -> bool:
    """LangChain repeats a cached reply's usage, and adds to it a cost of zero."""
    return dig(usage, "total_cost") == 0


def read_unmarked_hit(fields: Fields, span: RawSpan, *, was_sent: bool = False) -> None:
    """For a library that does not mark a hit, say whether a span is one, may be one, or may have some.

    `was_sent` says that the span holds something that no hit has.
    """
    if fields.kind != "chat" or fields.error or not (fields.input or fields.output or fields.finish_reason):
        return
    took = span.end - span.start
    # A span of no length may only have a coarse clock, so it proves nothing by itself.
    if 0 < took < _QUICKEST_SERVER and not was_sent:
        fields.repeats = "cached"
    elif len(label(fields.response_id)) >= _SHORTEST_UNIQUE_ID:
        fields.repeats = "cacheable" if was_sent or took >= _QUICKEST_PROVIDER else "maybe cached"
