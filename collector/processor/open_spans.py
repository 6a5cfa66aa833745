"""The spans above a model call, which often name its session long before they end."""

from functools import reduce
from typing import Any

from msgspec import Struct

from ...regulator import Observation
from ...regulator.owner_keys import names_beneath
from ...semconv import RawLog, Reader

MODEL_CALLS = ("chat", "text_completion", "generate_content")
_GENERATION = 10_000
_MAX_DEPTH = 256


class StartedSpan(Struct, gc=False):
    """One span. It holds the span's dict and not the span, so that an ended span is freed."""

    trace_id: int
    span_id: int
    parent_id: int
    start: int
    scope: str
    attributes: dict[str, Any] | None
    """None once the span has ended, or has been dropped unended."""
    parent: "StartedSpan | None" = None
    depth: int = 0
    reported: bool = False
    """Whether the ledger has been told of the span and of its `names`."""
    names: dict[str, str] | None = None
    last_read: dict[str, Any] | None = None
    """The attributes from which `names` was read."""
    inherited: dict[str, str] | None = None
    """What its ancestors named, for a span that is too deep to keep a link to its parent."""
    logs: list[RawLog] | None = None
    span: Any = None
    """The open span itself, kept only where a wrapping processor may hand on a copy at its end."""
    watcher: object = None
    """A weak reference to the span of an open model call, which calls back if that is dropped unended."""
    guarded: bool = False
    """The guard saw its call. The ledger cannot tell, since a call that is refused leaves no report."""

    def hex_ids(self) -> tuple[str, str, str]:
        """The ids of its trace, itself and its parent."""
        return (
            f"{self.trace_id:032x}",
            f"{self.span_id:016x}",
            f"{self.parent_id:016x}" if self.parent_id else "",
        )


class OpenSpans:
    """Remembers the latest spans by id, and older ones for as long as they are open."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._new: dict[int, StartedSpan] = {}
        self._old: dict[int, StartedSpan] = {}

    def add(self, span: StartedSpan) -> None:
        new, above = self._new, span.parent_id
        new[span.span_id] = span
        if above and (parent := new.get(above) or self._old.get(above)):
            if parent.depth < _MAX_DEPTH:
                span.parent, span.depth = parent, parent.depth + 1
            else:
                # A job that schedules its next run inside its own span would grow the chain for ever.
                span.inherited = self.names(parent)
        if len(new) > _GENERATION:
            self._old, self._new = new, {}
            # Some spans are never ended, so not all that are open can be kept.
            still_open = [item for item in new.copy().items() if item[1].attributes is not None]
            self._new.update(still_open[-_GENERATION // 2 :])

    def find(self, span_id: int) -> StartedSpan | None:
        return self._new.get(span_id) or self._old.get(span_id)

    def reread_with(self, reader: Reader) -> None:
        """A new config may name other attributes."""
        self.reader = reader
        for span in (*self._new.copy().values(), *self._old.copy().values()):
            span.last_read = None

    def report(self, span: StartedSpan, observation: Observation) -> list[Observation]:
        """Note that the ledger hears of an ended span. Returns what it must hear of along with it."""
        if span.inherited is not None:
            observation.names = names_beneath(span.inherited, observation.names or {})
        span.reported, span.names = True, observation.names
        found = self.unreported(span.parent)
        if span.logs is not None:
            found[:0], span.logs = self.reader.logs(span.logs), None
        return found

    def unreported(self, span: StartedSpan | None) -> list[Observation]:
        """What the ledger has not heard of a span and those above it, outermost first."""
        found: list[Observation] = []
        while span is not None:
            attributes = span.attributes
            if not span.reported or (attributes is not None and attributes != span.last_read):
                # Another thread may be writing to an open span.
                span.last_read = None if attributes is None else attributes.copy()
                names = self._own_names(span, span.last_read)
                if not span.reported or names != span.names:
                    span.reported, span.names = True, names
                    where = (*span.hex_ids(), span.start, span.start)
                    source = "span" if attributes is None else "open"
                    # The ledger knows an open model call by its having a scope.
                    scope = span.scope if span.watcher else ""
                    found.insert(0, Observation(*where, names, source, scope=scope))
            span = span.parent
        return found

    def names(self, span: StartedSpan | None) -> dict[str, str]:
        """What this span and those above it name."""
        upwards: list[dict[str, str]] = []
        while span:
            upwards.append(self._own_names(span, span.attributes and span.attributes.copy()) or {})
            span = span.parent
        return reduce(names_beneath, reversed(upwards), {})

    def _own_names(self, span: StartedSpan, attributes: dict[str, Any] | None) -> dict[str, str] | None:
        names = span.names if attributes is None else self.reader.names(attributes, span.scope)
        return names_beneath(span.inherited, names or {}) if span.inherited else names
