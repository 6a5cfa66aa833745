"""The spans above a model call, which often name its session long before they end."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from ...regulator import Observation
from ...semconv import RawLog, Reader
from .sdk import opening

_GENERATION = 10_000
_MAX_DEPTH = 256


class Kin(Struct, gc=False):
    """One span. It holds the span's dict and not the span, so that an ended span is freed."""

    ids: SpanContext
    above: SpanContext | None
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

    def started(self, span: ReadableSpan) -> None:
        ids, above, start, attributes = opening(span)
        new = self._new
        kin = new[ids.span_id] = Kin(ids, above, start, attributes)
        if above is not None and (parent := self.find(above.span_id)):
            if parent.depth < _MAX_DEPTH:
                kin.parent, kin.depth = parent, parent.depth + 1
            else:
                # A job that schedules its next run inside its own span would grow the chain for ever.
                kin.carried = self.inherited(parent)
        if len(new) > _GENERATION:
            self._old, self._new = new, {}
            # Some spans are never ended, so not all that are open can be kept.
            still_open = [item for item in new.copy().items() if item[1].attributes is not None]
            self._new.update(still_open[-_GENERATION // 2 :])

    def find(self, span_id: int) -> Kin | None:
        return self._new.get(span_id) or self._old.get(span_id)

    def news(self, kin: Kin | None) -> list[Observation]:
        """What the ledger has not heard of `kin` and the spans above it, outermost first."""
        found: list[Observation] = []
        for each, names in self._upwards(kin):
            if not each.reported or names != each.names:
                each.reported, each.names = True, names
                ids, parent = each.ids, f"{each.above.span_id:016x}" if each.above else ""
                where = (f"{ids.trace_id:032x}", f"{ids.span_id:016x}", parent, each.start, each.start)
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
