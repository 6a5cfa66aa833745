"""The spans above a model call, which often name its session long before they end."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan

from ...regulator import Observation
from ...semconv import RawLog, Reader
from .sdk import attributes_of

_GENERATION = 10_000
_MAX_DEPTH = 256


class Kin(Struct, gc=False):
    """One span. It holds the span's dict and not the span, so that an ended span is freed."""

    trace_id: int
    span_id: int
    parent_id: int
    start: int
    attributes: dict[str, Any] | None
    """None once the span has ended."""
    parent: "Kin | None" = None
    depth: int = 0
    reported: bool = False
    """The ledger has heard of it, and of `names`."""
    names: dict[str, str] | None = None
    carried: dict[str, str] | None = None
    """What its ancestors named, where the chain is cut above it."""
    logs: list[RawLog] | None = None


class Ancestry:
    """Remembers the latest spans by id, and older ones for as long as they are open."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._new: dict[int, Kin] = {}
        self._old: dict[int, Kin] = {}

    def started(self, span: ReadableSpan, context: Context | None) -> None:
        ids, above = span.get_span_context(), span.parent
        if ids is None:
            return
        kin = self._new[ids.span_id] = Kin(
            ids.trace_id, ids.span_id, 0, span.start_time or 0, attributes_of(span)
        )
        span._spanbrake = kin  # pyright: ignore[reportAttributeAccessIssue]
        if above is not None:
            kin.parent_id = above.span_id
            parent = self.find(kin.parent_id)
            if parent is None and not above.is_remote:
                parent = getattr(trace.get_current_span(context), "_spanbrake", None)
            if parent and parent.depth < _MAX_DEPTH:
                kin.parent, kin.depth = parent, parent.depth + 1
            elif parent:
                # A job that schedules its next run inside its own span would grow the chain for ever.
                kin.carried = self.inherited(parent)
        if len(self._new) > _GENERATION:
            self._old, self._new = self._new, {}

    def find(self, span_id: int) -> Kin | None:
        return self._new.get(span_id) or self._old.get(span_id)

    def news(self, kin: Kin | None) -> list[Observation]:
        """What the ledger has not heard of `kin` and the spans above it, outermost first."""
        found: list[Observation] = []
        for each, names in self._upwards(kin):
            if not each.reported or names != each.names:
                each.reported, each.names = True, names
                parent = f"{each.parent_id:016x}" if each.parent_id else ""
                where = (f"{each.trace_id:032x}", f"{each.span_id:016x}", parent, each.start, each.start)
                found.append(Observation(*where, names, "span" if each.attributes is None else "open"))
        return found[::-1]

    def inherited(self, kin: Kin) -> dict[str, str]:
        """What the nearest spans from `kin` upwards name."""
        inherited: dict[str, str] = {}
        for _, names in self._upwards(kin):
            inherited = (names or {}) | inherited
        return inherited

    def _upwards(self, kin: Kin | None) -> Iterator[tuple[Kin, dict[str, str] | None]]:
        while kin:
            attributes = kin.attributes
            # Another thread may be writing to an open span.
            names = kin.names if attributes is None else self._reader.names(attributes.copy())
            yield kin, kin.carried | (names or {}) if kin.carried else names
            kin = kin.parent
