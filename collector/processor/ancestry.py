"""The spans above a model call, which often name its session long before they end."""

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
UNREPORTED = -1


class Kin(Struct, gc=False):
    """One span. It holds the span's dict and not the span, so that an ended span is freed."""

    trace_id: int
    span_id: int
    parent_id: int
    local_root: bool
    start: int
    parent: "Kin | None"
    attributes: dict[str, Any] | None
    """None once the span has ended."""
    reported: int = UNREPORTED
    """How many attributes it had when the ledger last heard of it."""
    names: dict[str, str] | None = None
    logs: list[RawLog] | None = None


class Ancestry:
    """Remembers the latest spans by id, and older ones for as long as they are open."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._new: dict[int, Kin] = {}
        self._old: dict[int, Kin] = {}

    def started(self, span: ReadableSpan, context: Context | None) -> None:
        ids, above, parent = span.context, span.parent, None
        if ids is None:
            return
        if above is not None:
            parent = self.find(above.span_id) or getattr(trace.get_current_span(context), "_spanbrake", None)
        kin = self._new[ids.span_id] = Kin(
            ids.trace_id,
            ids.span_id,
            above.span_id if above else 0,
            above is None or above.is_remote,
            span.start_time or 0,
            parent,
            attributes_of(span),
        )
        span._spanbrake = kin  # pyright: ignore[reportAttributeAccessIssue]
        if len(self._new) > _GENERATION:
            self._old, self._new = self._new, {}

    def find(self, span_id: int) -> Kin | None:
        return self._new.get(span_id) or self._old.get(span_id)

    def news(self, kin: Kin | None) -> list[Observation]:
        """What the ledger has not heard of `kin` and the spans above it, outermost first."""
        found: list[Observation] = []
        for _ in range(_MAX_DEPTH):
            if kin is None:
                break
            attributes, unreported = kin.attributes, kin.reported == UNREPORTED
            if unreported or (attributes is not None and len(attributes) != kin.reported):
                kin.reported = len(attributes or ())
                # Another thread may be writing to an open span.
                names = kin.names if attributes is None else self._reader.names(attributes.copy())
                if unreported or names != kin.names:
                    kin.names = names
                    found.append(_observation(kin))
            kin = kin.parent
        return found[::-1]

    def inherited(self, kin: Kin | None) -> dict[str, str]:
        """What the nearest spans from `kin` upwards name."""
        names: dict[str, str] = {}
        for _ in range(_MAX_DEPTH):
            if kin is None:
                break
            attributes = kin.attributes
            names = (
                (kin.names if attributes is None else self._reader.names(attributes.copy())) or {}
            ) | names
            kin = kin.parent
        return names


def _observation(kin: Kin) -> Observation:
    ids = (f"{kin.trace_id:032x}", f"{kin.span_id:016x}", f"{kin.parent_id:016x}" if kin.parent_id else "")
    source = "span" if kin.attributes is None else "open"
    return Observation(*ids, kin.start, kin.start, kin.names, source, kin.local_root)
