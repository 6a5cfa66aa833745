"""Whose a span is. For each key, the nearest span that names it decides; failing that, the trace's value.

Where a trace has several tenants or users, a span that is under none of them gets none. Of several sessions
it gets the first.

A library may give a sub-agent a session of its own, by which it would escape its caller's cap. Of such
sessions the outermost decides.
"""

from ..owner_keys import (
    ASSUMED_KEYS,
    DEFAULT_MODEL,
    FALLBACK_SESSION,
    MARKS,
    NESTED_SESSION,
    SESSION,
    is_nested,
    resolved,
)
from ..stores.paged_list import PagedList
from ..stores.transaction import Transaction
from .records import AWAITED, ENDED, MAX_DEPTH, SPAN_LISTS, SpanRecord, TraceRecord
from .traces import Traces

Renamed = dict[str, str | None]
"""The keys whose value may have changed for a trace's earlier spans, with the trace's value until now."""

_UNKNOWN_START = 2**63
_NEVER_BLANK = (SESSION, FALLBACK_SESSION, DEFAULT_MODEL)


def session_key(trace: TraceRecord) -> str:
    """The key that gives a trace's spans their sessions."""
    return SESSION if SESSION in trace.names else FALLBACK_SESSION


def has_several(trace: TraceRecord, key: str) -> bool:
    """Whether a trace has several values for a key, so that a span which is under none of them gets none."""
    return trace.ambiguous.get(key) == 0 and key not in _NEVER_BLANK


def is_final(span: SpanRecord, key: str) -> bool:
    """Whether a span has a value for a key that no ancestor can overrule."""
    names = span.names or {}
    return key in names and not is_nested(names, key) and (key == SESSION or not _is_assumed(names, key))


def _is_assumed(names: dict[str, str], key: str) -> bool:
    return key in names.get(ASSUMED_KEYS, "").splitlines()


class Attribution:
    def __init__(self, tx: Transaction, traces: Traces, keys: tuple[str, ...]) -> None:
        self._tx, self._traces, self._keys = tx, traces, keys

    def note(self, trace: TraceRecord, span: SpanRecord, names: dict[str, str]) -> Renamed:
        """Record what a span names, and return the keys for which that may change earlier spans."""
        start, ambiguous = span.start or _UNKNOWN_START, trace.ambiguous
        renamed: Renamed = {}
        if names == trace.names and not ambiguous and start >= max(trace.named_at.values()):
            return renamed
        for key, value in names.items():
            if key in MARKS:
                continue
            first = trace.names.get(key)
            earliest = first is None or (start, value) < (trace.named_at[key], first)
            if earliest:
                # Spans and charges share the trace's dict, so it is replaced and never changed.
                trace.names, trace.named_at[key] = trace.names | {key: value}, start
            if first is None:
                renamed[key] = None
                if span.covers and span.parent and span.state == ENDED:
                    # One finished agent's value need not be that of the agents that start after it.
                    ambiguous[key] = span.end
            elif value != first:
                if earliest or ambiguous.get(key) != 0:
                    renamed[key] = first
                ambiguous[key] = 0
            elif ambiguous and ambiguous.get(key):
                del ambiguous[key]  # A second span agrees, so the value is the whole trace's.
                renamed[key] = first
        return renamed

    def names(self, trace: TraceRecord, span: SpanRecord) -> dict[str, str]:
        """All that is named for a span."""
        names = trace.names | span.names if span.names else trace.names.copy()
        for key in trace.ambiguous:
            if is_final(span, key):
                continue
            if nearest := self._nearest(trace, span, key)[0]:
                names[key] = nearest
            elif has_several(trace, key):
                del names[key]
        return names

    def assign(self, trace: TraceRecord, span: SpanRecord) -> dict[str, str]:
        """As `names`, but resolved. The span is looked at again if a later one decides otherwise."""
        if trace.overflows and span.owner is None and span.id not in trace.spans:
            for key in (*self._keys, DEFAULT_MODEL) if span.cost and not span.cost.model else self._keys:
                if not is_final(span, key):
                    listed = trace.inheriting.get(key) or trace.inheriting.setdefault(key, PagedList())
                    SPAN_LISTS.append(self._tx, trace.id + key, listed, span.id)
        if not trace.ambiguous and FALLBACK_SESSION not in trace.names:
            # The trace has one value for each key, and that includes what the span names.
            span.owner = names = trace.names
            return names
        for key in trace.ambiguous:
            if not is_final(span, key) and (unended := self._nearest(trace, span, key)[1]):
                self._depend(span, self._traces.placeholder(trace, unended))
        span.owner = names = resolved(self.names(trace, span))
        return names

    def stated(self, trace: TraceRecord, span: SpanRecord, names: dict[str, str]) -> dict[str, str]:
        """A span's assigned `names`, less those that are only the first of its trace's several values."""
        unsure = {
            SESSION if key == session_key(trace) else key
            for key in trace.ambiguous
            if key not in (span.names or ()) and self._nearest(trace, span, key)[0] is None
        }
        return {key: value for key, value in names.items() if key not in unsure} if unsure else names

    def is_guess(self, trace: TraceRecord, span: SpanRecord, key: str) -> bool:
        """Whether a span has only a sibling's value for now, and an ancestor may well give it another."""
        key = session_key(trace) if key == SESSION else key
        since = trace.ambiguous.get(key)
        if since is None or span.start < since or trace.ended or key in (span.names or ()):
            return False
        value, unended = self._nearest(trace, span, key)
        return value is None and unended is not None

    def inheritors(self, trace: TraceRecord, key: str, *, prune: bool = False) -> list[SpanRecord]:
        """The charged spans that may take the trace's value for a key.

        With `prune`, some are taken off the list for good, so the caller must correct them next.
        """
        found = [
            span for span in self._traces.listed(trace) if span.owner is not None and not is_final(span, key)
        ]
        if listed := trace.inheriting.get(key):
            more = self._traces.find_all(trace, SPAN_LISTS.read(self._tx, trace.id + key, listed))
            found += more
            if prune and trace.ambiguous.get(key) == 0:
                # Those that an ancestor has decided are dropped, or many values would take quadratic time.
                listed = trace.inheriting[key] = PagedList[str]()
                for span in more:
                    value, unended = self._nearest(trace, span, key)
                    if unended or not value:
                        SPAN_LISTS.append(self._tx, trace.id + key, listed, span.id)
        return found

    def innermost_session(self, trace: TraceRecord, span: SpanRecord) -> str | None:
        """The session or fallback session of the nearest span that names either, from this one upwards."""
        nearest: SpanRecord | None = span
        for _ in range(MAX_DEPTH):
            if nearest is None:
                break
            if session := resolved(nearest.names or {}).get(SESSION):
                return session
            nearest = self._traces.find(trace, nearest.parent) if nearest.parent else None
        return None

    def name_parent(self, trace: TraceRecord, call: SpanRecord) -> list[SpanRecord]:
        """A call's nested session is that of the agent above it, whose span comes only after the run.

        Returns the spans that waited to hear from that agent.
        """
        names, parent = call.names or {}, self._traces.placeholder(trace, call.parent)
        if parent.state != AWAITED or SESSION in (parent.names or ()):
            return []
        parent.names = (parent.names or {}) | {key: names[key] for key in (SESSION, NESTED_SESSION)}
        return self.take_dependents(trace, parent)

    def take_dependents(self, trace: TraceRecord, span: SpanRecord) -> list[SpanRecord]:
        """The spans that waited to hear from this one."""
        listed, span.dependents = span.dependents, None
        return (
            self._traces.find_all(trace, SPAN_LISTS.read(self._tx, trace.id + span.id, listed))
            if listed
            else []
        )

    def _nearest(self, trace: TraceRecord, span: SpanRecord, key: str) -> tuple[str | None, str | None]:
        """The value that its ancestors give a span, and the first of them on the way that has not ended."""
        own = span.names or {}
        parent, unended, value = span.parent, None, None if _is_assumed(own, key) else own.get(key)
        for _ in range(MAX_DEPTH):
            if not parent:
                break
            ancestor = self._traces.find(trace, parent)
            if ancestor and ancestor.names and key in ancestor.names:
                if is_final(ancestor, key):
                    return value or ancestor.names[key], unended
                value = ancestor.names[key]
            if not ancestor or ancestor.state != ENDED:
                unended = unended or parent
            if not ancestor or ancestor.state == AWAITED:
                break
            parent = ancestor.parent
        return value, unended

    def _depend(self, span: SpanRecord, ancestor: SpanRecord) -> None:
        listed = ancestor.dependents = ancestor.dependents or PagedList()
        if span.id not in listed.head:
            SPAN_LISTS.append(self._tx, ancestor.trace + ancestor.id, listed, span.id)
