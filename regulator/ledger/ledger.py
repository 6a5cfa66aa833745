"""A batch of spans into the ledger. The common span takes one pass; corrections run only when needed."""

from collections.abc import Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from ..events import SESSION, USER, Event, QualityFeedback
from ..stores.transaction import Transaction
from .attribution import Attribution, Renamed
from .charging import Charging
from .entries import LedgerEntry, SessionMerge
from .incoming import EVENT_KINDS, MODEL_CALL
from .pairing import Pairing, index_keys
from .records import ARCHIVE, ENDED, TRACES, WAITING, LogRecords, SpanRecord, TraceRecord
from .traces import LedgerRules, Traces

_MAX_PLAIN = 256
_MAX_LOGGED_EVENTS = 256
_TOOL_DELAY = 1_000_000
"""JavaScript's times are a millisecond out, which can put a tool before the reply that asked for it."""


class _Arrival(Struct, gc=False):
    """A span that is in its trace, and is yet to be charged."""

    order: int
    entry: LedgerEntry
    trace: TraceRecord
    logged: bool
    renamed: Renamed | None = None
    affected: Sequence[SpanRecord] = ()
    """Other spans whose charges may now differ."""
    log_report: SpanRecord | None = None


class Ledger:
    """The ledger within one transaction."""

    def __init__(self, tx: Transaction, rules: LedgerRules) -> None:
        self._tx, self._rules = tx, rules
        self._traces = traces = Traces(tx)
        self._attribution = Attribution(tx, traces, rules.inherited)
        self._pairing = Pairing(tx, traces)
        self._charging = Charging(tx, traces, self._attribution, rules)

    def record(
        self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]], now: int
    ) -> list[LedgerEntry]:
        """Take spans, each with its events. Returns what changed, in the order in which to apply it."""
        self._charging.now, traces = now, self._traces.records
        if self._tx.source:
            self._prefetch(spans, events)
        # The whole batch is placed first, so that a root in it names its children at once.
        arrivals: list[_Arrival] = []
        for index, span in enumerate(spans):
            trace = traces[span.trace]
            if trace.plain is not None:
                if _is_plain(span, events[index]) and len(trace.plain) < _MAX_PLAIN:
                    trace.plain.append((span.id, span.parent, span.start, span.names))
                    continue
                self._activate(trace)
            if arrival := self._place(trace, span, index, events[index]):
                arrivals.append(arrival)
        if len(arrivals) > 1:
            # Exporters group spans by library, and the detectors need the order in which things happened.
            arrivals.sort(key=attrgetter("order"))
        # Old charges are corrected before new ones are made, or a cap could be passed in between.
        entries: list[LedgerEntry] = []
        for arrival in arrivals:
            if arrival.renamed or arrival.affected:
                entries += self._correct(arrival)
        for arrival in arrivals:
            if arrival.entry.new:
                self._charge(arrival)
            entries.append(arrival.entry)
        return entries

    def close(self, trace_id: str, now: int) -> LedgerEntry:
        """Stop waiting for a trace's root, so that its charges reach their budgets."""
        self._charging.now, trace = now, self._traces.records[trace_id]
        entry = LedgerEntry(0, SpanRecord(trace_id, ""), True)
        self._tx[WAITING].overwrite(trace_id, 0)
        for span in self._end(trace):
            self._charging.update(trace, span, entry)
        return entry

    def names(self, trace_id: str, parent_id: str, given: dict[str, str]) -> dict[str, str]:
        """All that would be named for a new span with this parent and these names of its own."""
        span = SpanRecord(trace_id, "", parent=parent_id, names=given)
        return self._attribution.names(self._traces.records[trace_id], span)

    def session_of(self, trace_id: str, span_id: str) -> str | None:
        """The session that a span's call is charged to, if that span is the one that is charged."""
        span = self._traces.find_anywhere((trace_id, span_id))
        return span.charge.session if span and span.charge else None

    def unnamed(self, trace_id: str, given: dict[str, str]) -> dict[str, str]:
        """Those of the given names that a trace with earlier spans has no value for."""
        trace = self._traces.records[trace_id]
        return {key: value for key, value in given.items() if key not in trace.names} if trace.spans else {}

    def expect_settlement(self, trace_id: str) -> None:
        """Index a trace's calls by their parent from now on, as one of them is about to be settled."""
        self._traces.records[trace_id].guarded = True

    def _prefetch(self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]]) -> None:
        active = {span.trace for span, its in zip(spans, events, strict=True) if not _is_plain(span, its)}
        self._tx.prefetch((TRACES, {span.trace for span in spans}), (ARCHIVE, active), *index_keys(spans))
        long: dict[str, list[str]] = {id: [] for id in active if self._traces.records[id].overflows}
        for span in spans if long else ():
            long.get(span.trace, []).extend((span.id, span.parent))
        for trace_id, span_ids in long.items():
            self._traces.prefetch(self._traces.records[trace_id], filter(None, span_ids))

    def _activate(self, trace: TraceRecord) -> None:
        """A trace's first GenAI span has come, so its plain spans now matter."""
        plain, trace.plain = trace.plain or (), None
        self._traces.restore(trace)
        for id, parent, start, names in plain:
            self._place(trace, SpanRecord(trace.id, id, ENDED, parent, start, start, names), 0, ())

    def _place(
        self, trace: TraceRecord, given: SpanRecord, index: int, events: Sequence[Event]
    ) -> _Arrival | None:
        """Put a span in its trace, and find the other reports of its call."""
        order = given.end + _TOOL_DELAY if given.tool else given.end
        if trace.expired_spans and f" {given.id} " in trace.expired_spans:
            # It was counted long ago. Only a score can still be news.
            given.cost, events = None, [event for event in events if type(event) is QualityFeedback]
            if not (given.logs and events):
                return None
            given.logs = LogRecords(tuple((given.end + place, "") for place in range(len(events))))
        if given.logs:
            return self._place_log(trace, given, given.logs, LedgerEntry(index, given, True, events=events))
        span = self._traces.find(trace, given.id)
        if span is None:
            span = self._traces.add(trace, given)
        elif span.state == ENDED:
            return _Arrival(order, LedgerEntry(index, span, False), trace, False)
        else:
            _fill_in(span, given)
        arrival = _Arrival(order, LedgerEntry(index, span, True, events=events), trace, False)
        if given.names:
            arrival.renamed = self._attribution.note(trace, span, given.names)
        arrival.affected = affected = self._pairing.place(trace, span)
        if span.dependents:
            affected += self._attribution.take_dependents(trace, span)
        if span.state == ENDED and (span.below or span.covers):
            trace.unended.pop(span.id, None)
        if not span.parent and span.source == "span":
            affected += self._end(trace)
        return arrival

    def _place_log(
        self, trace: TraceRecord, given: SpanRecord, logs: LogRecords, entry: LedgerEntry
    ) -> _Arrival:
        """Log records add to their span's record, whether or not the span has come."""
        entry.span = span = self._traces.placeholder(trace, given.id)
        arrival, known = _Arrival(given.end, entry, trace, True), span.names or {}
        if names := {key: value for key, value in (given.names or {}).items() if key not in known}:
            span.names = known | names
            arrival.renamed = self._attribution.note(trace, span, names)
        before = span.logs = span.logs or LogRecords()
        seen = set(before.events)
        # A journal has the hashes but not the events.
        entry.events = [
            event for event, hashed in zip(entry.events, logs.events, strict=False) if hashed not in seen
        ]
        before.requested += tuple(tool for digest, tool in logs.events if tool and (digest, tool) not in seen)
        before.events = tuple(dict.fromkeys(before.events + logs.events))[-_MAX_LOGGED_EVENTS:]
        entry.new = bool(names) or not seen.issuperset(logs.events)
        if given.cost:
            # A record's usage is a report of its own beneath the span, and is paired like any other.
            id = xxh3_64_hexdigest(msgspec.json.encode((given.id, given.cost.response_id or given.end)))
            report = self._traces.placeholder(trace, id)
            if report.state != ENDED and f" {id} " not in trace.expired_spans:
                _fill_in(
                    report,
                    SpanRecord(
                        "",
                        "",
                        ENDED,
                        span.id,
                        given.start,
                        given.end,
                        None,
                        "log",
                        given.service,
                        "",
                        given.cost,
                    ),
                )
                arrival.affected, arrival.log_report = self._pairing.place(trace, report), report
                entry.new = True
        return arrival

    def _end(self, trace: TraceRecord) -> list[SpanRecord]:
        """No more names are expected. Returns the spans whose charges may have waited for one."""
        trace.ended = True
        if not trace.waiting_since:
            return []
        trace.waiting_since = 0
        self._tx[WAITING].overwrite(trace.id, 0)
        spans = (span for key in self._rules.budget_keys for span in self._attribution.inheritors(trace, key))
        return [span for span in spans if span.duplicates or (span.charge and span.charge.undecided)]

    def _correct(self, arrival: _Arrival) -> list[LedgerEntry]:
        """Charge again the earlier spans that this one has changed."""
        trace, entry = arrival.trace, LedgerEntry(arrival.entry.index, arrival.entry.span, True)
        earlier = [span for span in arrival.affected if span.owner is not None]
        for key, before in (arrival.renamed or {}).items():
            spans = self._attribution.inheritors(trace, key)
            earlier += [span for span in spans if span.duplicates or (span.owner or {}).get(key) == before]
            # The span's own log records may have come first, under the trace's id.
            provisional = spans or trace.guarded or trace.inheriting or entry.span.owner is not None
            if key == SESSION and before is None and provisional:
                entry.merges = (SessionMerge(trace.id, trace.names[key], True, trace.names.get(USER, "")),)
        for span in earlier:
            self._charging.update(self._traces.records[span.trace], span, entry)
        return [entry] if entry.merges or entry.corrections or entry.charges else []

    def _charge(self, arrival: _Arrival) -> None:
        """Complete a new span's entry with its charges, and with what the detectors have not had."""
        entry, trace = arrival.entry, arrival.trace
        span = entry.span
        if span.cost or span.event_kinds or entry.events or span.logs:
            entry.session, entry.names = self._charging.update(trace, span, entry)
            duplicates = self._charging.duplicates(span) if span.duplicates else ()
            cost = None if arrival.logged else span.cost
            if duplicates or span.logs:
                _leave_out_known(entry, duplicates, logged=arrival.logged)
            else:
                entry.call = cost if cost and cost.operation != "agent" else None
                span.reported = span.event_kinds | MODEL_CALL if entry.call else span.event_kinds
            if trace.ambiguous.get(SESSION) == 0 and self._attribution.is_guess(trace, span, SESSION):
                # Several sessions share the trace, and one must not be stopped for another's steps.
                entry.events, entry.call = (), None
            if cost:
                span.shown_pico = _cost_to_show(span, duplicates)
        if arrival.log_report:
            self._charging.update(trace, arrival.log_report, entry)


def _is_plain(span: SpanRecord, events: Sequence[Event]) -> bool:
    return not (span.cost or span.event_kinds or events) and span.source == "span"


def _fill_in(span: SpanRecord, given: SpanRecord) -> None:
    """Complete the record of a span that was known only from its children, its logs or while it was open."""
    span.state, span.parent, span.start, span.end = given.state, given.parent, given.start, given.end
    span.source, span.service, span.scope, span.cost = given.source, given.service, given.scope, given.cost
    span.tool, span.tool_name, span.tool_failed = given.tool, given.tool_name, given.tool_failed
    span.requested, span.event_kinds = given.requested, given.event_kinds
    if given.names:
        span.names = span.names | given.names if span.names else given.names


def _leave_out_known(entry: LedgerEntry, duplicates: Sequence[SpanRecord], *, logged: bool) -> None:
    """Keep only the kinds of event that no other report of the call has given the detectors."""
    span = entry.span
    known = span.reported if logged else span.logs.reported if span.logs else 0
    for other in duplicates:
        kinds = other.reported | (other.logs.reported if other.logs else 0)
        known |= kinds if other.trace == span.trace else kinds & ~MODEL_CALL
    entry.events = [event for event in entry.events if not EVENT_KINDS.get(type(event), 0) & known]
    kinds = 0
    for event in entry.events:
        kinds |= EVENT_KINDS.get(type(event), 0)
    if logged and span.logs:
        span.logs.reported |= kinds
        return
    call = span.cost if span.cost and span.cost.operation != "agent" and not known & MODEL_CALL else None
    span.reported |= kinds | MODEL_CALL if call else kinds
    # A provider's SDK that reports from a trace of its own adds nothing to the call.
    if (
        entry.events
        or SESSION in (span.owner or ())
        or all(other.trace == span.trace for other in duplicates)
    ):
        entry.call = call


def _cost_to_show(span: SpanRecord, duplicates: Sequence[SpanRecord]) -> int | None:
    """One span of each call shows its cost, so that a sum over spans is right."""
    charge = span.charge
    for other in duplicates:
        if other.source != "span":
            charge = other.charge or charge
        elif other.shown_pico is not None:
            return None
    return (charge and charge.pico) or None
