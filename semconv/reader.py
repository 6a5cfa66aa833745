"""The one way in: a span or some log records to what they tell the regulator."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, Final

from msgspec.structs import replace

from ..regulator.events import SECOND, Observation
from .calls import read_call
from .dialects import MARKERS, recognise
from .evaluations import SCORE, read_scores
from .identity import Identity
from .logs import LOG_EVENTS, LOG_MARKERS, as_spans
from .message_events import WHOLE
from .prompts import Prompts
from .raw import Attributes, RawLog, RawSpan
from .values import label

_EARLIEST: Final = 1_420_070_400 * SECOND  # 2015
_LATEST: Final = 4_102_444_800 * SECOND  # 2100
_SAMPLED: Final = re.compile(r"\bot=(?:[^,]{0,256};)?(?:th:0*[1-9a-f]|p:[1-9])")
"""A sampling threshold above zero, as OpenTelemetry's samplers write it in the trace state."""

_log = logging.getLogger("spanbrake")


class Reader:
    """Reads every dialect. Safe to share between threads."""

    def __init__(
        self, session_keys: Sequence[str] = (), user_keys: Sequence[str] = (), attributes: Sequence[str] = ()
    ) -> None:
        self._identity = Identity(session_keys, user_keys, attributes)
        self._prompts = Prompts()
        self._resource: tuple[Attributes | None, str, dict[str, str] | None] = (None, "", None)
        self._warned = False
        self.markers: frozenset[str] = MARKERS | self._identity.keys | {SCORE}
        """A span with none of these attributes, and no events, says nothing but its ids."""

    def names(self, attributes: Attributes) -> dict[str, str] | None:
        """The session, user and configured attributes that a span itself names."""
        return self._identity.read(attributes)

    def span(self, raw: RawSpan) -> Observation:
        """Never raises: a malformed field is left out and named in `faults`."""
        return self._read(raw, logged=False)

    def wants_log(self, event_name: str, keys: Iterable[str]) -> bool:
        return event_name in LOG_EVENTS if event_name else not LOG_MARKERS.isdisjoint(keys)

    def logs(self, records: Sequence[RawLog]) -> list[Observation]:
        """One observation for each call that the records tell of, under the ids of its span."""
        found = [self._read(span, logged=True) for span in as_spans(records)]
        for seen in found:
            # The span itself says whether there was a call, and what it lacks.
            seen.source, seen.gaps = "log", ()
            if seen.cost and not seen.cost.metered:
                seen.cost = None
        return found

    def _read(self, span: RawSpan, *, logged: bool) -> Observation:
        start, end = span.start, span.end
        faults: list[str] = []
        if not _EARLIEST <= start <= end < _LATEST:
            if start or end or not logged:
                faults.append("time")
            end = end if _EARLIEST <= end < _LATEST else 0
            start = min(start, end or start) if _EARLIEST <= start < _LATEST else 0
        seen = Observation(span.trace_id, span.span_id, span.parent_id, start, end)
        try:
            self._name(span, seen)
            if span.events:
                span = _with_event_attributes(span)
            if logged or not MARKERS.isdisjoint(span.attributes):
                self._tell(span, seen, faults, logged)
            if (span.events or SCORE in span.attributes) and (scores := read_scores(span, faults)):
                seen.events = [*seen.events, *scores]
        except Exception as error:
            faults.append("span")
            if not self._warned:
                self._warned = True  # The error's text may quote a prompt.
                _log.warning("A span could not be read (%s); please report this", type(error).__name__)
        if faults:
            seen.faults = sorted(set(faults))
        return seen

    def _name(self, span: RawSpan, seen: Observation) -> None:
        resource, service, defaults = self._resource
        if span.resource is not resource:
            resource = span.resource
            service, defaults = label(resource.get("service.name")), self._identity.read(resource)
            self._resource = (resource, service, defaults)
        names = self._identity.read(span.attributes)
        seen.names = defaults | (names or {}) if defaults else names
        seen.service, seen.scope = service, label(span.scope)

    def _tell(self, span: RawSpan, seen: Observation, faults: list[str], logged: bool) -> None:
        dialect = recognise(span)
        kind = dialect.logged_kind(span) if logged else dialect.kind(span)
        # The guard refused the call, so none was made, and a stop must not feed the failure that keeps it up.
        refused = span.failed and dialect.error(span).endswith("BrakeError")
        if kind == "tool" or kind == "mcp":
            if result := dialect.tool(span):
                seen.tool = kind
                seen.events = (replace(result, result=None, failed=False) if refused else result,)
        elif kind and not (refused and kind != "agent"):
            read_call(dialect, span, kind, self._prompts, seen, faults)
        if seen.cost or seen.events:
            seen.dialect = dialect.name
            if span.trace_state and _SAMPLED.search(span.trace_state):
                seen.gaps = [*seen.gaps, "sampled"]


def _with_event_attributes(span: RawSpan) -> RawSpan:
    more: dict[str, Any] = {}
    for name, fields in span.events:
        if name in WHOLE:
            more.update(fields)
    return replace(span, attributes={**more, **span.attributes}) if more else span
