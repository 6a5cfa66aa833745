"""A batch of spans into the ledger. The common span takes one pass; corrections run only when needed."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from ..events import SECOND, Event, QualityFeedback, event_order
from ..owner_keys import FALLBACK_SESSION, NESTED_SESSION, SESSION, USER, resolved
from ..stores.transaction import Transaction
from .attribution import Attribution, Renamed, has_several, session_key
from .charging import Charging
from .entries import LedgerEntry, SessionMerge
from .event_dedup import cost_to_show, leave_out_known
from .from_observations import MODEL_CALL
from .index_keys import for_each_minute, index_keys
from .left_over import LeftOver
from .pairing import Pairing
from .records import ARCHIVE, BY_TIME, ENDED, RETRIEVALS, TRACES, WAITING, LogRecords, SpanRecord, TraceRecord
from .traces import LISTED_SPANS, LedgerRules, Traces
from .unanswered import CONVERSATIONS, follow, time_out

_MAX_PLAIN = 256
_MAX_LOGGED_EVENTS = 256
_CLOCK_SKEW = 3600 * SECOND
_WHOLE_SPANS = ("span", "record", "transcript")
"""The sources whose reports are ended spans in their own right, and do not only add to another span."""


class _Effect(NamedTuple):
    """How a span that has just come bears on earlier ones."""

    entry: LedgerEntry
    renamed: Renamed
    affected: Sequence[SpanRecord]
    """Other spans whose charges may now differ."""


class Ledger:
    """The ledger within one transaction."""

    def __init__(self, tx: Transaction, rules: LedgerRules) -> None:
        self._tx, self._rules = tx, rules
        self._traces = traces = Traces(tx)
        self.find_span = traces.find_anywhere
        self._attribution = Attribution(tx, traces, rules.inherited)
        self._pairing = Pairing(tx, traces, self._attribution)
        self._charging = Charging(tx, traces, self._attribution, rules)
        self._effects: list[_Effect] = []
        self._left_overs: list[tuple[LedgerEntry, LeftOver]] = []
        self.finish = traces.finish
        self.may_correct = False
        """Whether the spans that were just placed may change an earlier charge."""

    def place(self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]]) -> list[LedgerEntry]:
        """Put spans in their traces. All are placed before any is charged, so a root names its children."""
        if self._tx.source is not None:
            self._prefetch(spans, events)
        entries: list[LedgerEntry] = []
        # Exporters group spans by library. The detectors need the order in which things happened, and an
        # index keeps only its latest reports.
        for index, span in sorted(enumerate(spans), key=_order) if len(spans) > 1 else enumerate(spans):
            if span.source == "transcript" and self._is_too_old(span):
                continue
            if span.progress:
                entries += self._follow_conversation(index, span)
                if span.progress == "sent" or not span.cost:
                    continue
            trace = self._traces.records[span.trace]
            if trace.plain is not None:
                if len(trace.plain) < _MAX_PLAIN and _is_plain(span, events[index]):
                    trace.plain.append((span.id, span.parent, span.start, span.names))
                    continue
                self._activate(trace)
            entries.append(entry := LedgerEntry(index, span, span, trace, events[index]))
            self._place(trace, entry)
        while self._left_overs:
            cause, left_over = self._left_overs.pop()
            if affected := self._pairing.pair_left_over(left_over):
                self._add_effect(cause, {}, affected)
        return entries

    def place_overdue(self, conversations: Sequence[str], heard_by: int, now: int) -> list[LedgerEntry]:
        """As `place`, for the requests in these conversations that have waited too long for an answer."""
        self._tx.prefetch((CONVERSATIONS, conversations))
        return [
            entry
            for index, conversation in enumerate(conversations)
            for request in time_out(self._tx, conversation, heard_by, now)
            if request.cost
            for entry in self._place_request(index, request)
        ]

    def charge(self, entries: list[LedgerEntry], now: int) -> list[LedgerEntry]:
        """Charge the spans that were placed. Returns all that changed, in the order in which to apply it."""
        self._charging.now, self.may_correct = now, False
        # Old charges are corrected before new ones are made, or a cap could be passed in between.
        corrected = self._correct() if self._effects else None
        for entry in entries:
            span = entry.span
            if entry.new and (span.cost or span.event_kinds or entry.events or span.logs):
                self._charge(entry.trace, span, entry)
        return corrected + entries if corrected else entries

    def close(self, trace_id: str, now: int) -> LedgerEntry:
        """Stop waiting for a trace's root, so that its charges reach their budgets."""
        self._charging.now, trace, root = now, self._traces.records[trace_id], SpanRecord(trace_id, "")
        entry = LedgerEntry(0, root, root, trace)
        self._tx[WAITING].overwrite(trace_id, 0)
        for span in self._end(trace):
            self._charging.update(trace, span, entry)
        return entry

    def names(self, trace_id: str, parent_id: str, given: dict[str, str]) -> dict[str, str]:
        """All that would be named for a new span with this parent and these names of its own."""
        span = SpanRecord(trace_id, "", parent=parent_id, names=given)
        return self._attribution.names(self._traces.records[trace_id], span)

    def has_several(self, trace_id: str, key: str) -> bool:
        """Whether a trace has several values for a key, so that a call under none of them gets none."""
        return has_several(self._traces.records[trace_id], key)

    def session_of(self, trace_id: str, span_id: str) -> str | None:
        """The session that a span's call is charged to, if that span is the one that is charged."""
        span = self._traces.find_anywhere((trace_id, span_id))
        return span.charge.session if span and span.charge else None

    def unnamed(self, trace_id: str, given: dict[str, str]) -> dict[str, str]:
        """Those of the given names that a trace with earlier spans has no value for."""
        trace = self._traces.records[trace_id]
        return {key: value for key, value in given.items() if key not in trace.names} if trace.spans else {}

    def note_retrieval(self, name: str) -> bool:
        """Whether this is the first report of a background response, in this trace or any other."""
        if is_first := not self._tx[RETRIEVALS][name]:
            self._tx[RETRIEVALS][name] = True
        return is_first

    def expect_settlement(self, trace_id: str) -> None:
        """Index a trace's calls by their parent from now on, as one of them is about to be settled."""
        self._traces.records[trace_id].guarded = True

    def expect_session(self, trace_id: str) -> None:
        """Read the names on a trace's plain spans too. A refused check's fallback session must still move."""
        if (trace := self._traces.records[trace_id]).plain is not None:
            self._activate(trace)

    def _follow_conversation(self, index: int, span: SpanRecord) -> list[LedgerEntry]:
        """Place the requests that a record shows to be unanswered, and drop the cost of one it answers."""
        entries: list[LedgerEntry] = []
        for request in follow(self._tx, span):
            key = (request.trace, request.id)
            if request.cost or self.find_span(key):
                entries += self._place_request(index, request)
            else:
                span.duplicates += (key,)  # It has expired, so its estimate stays as the call's charge.
        return entries

    def _place_request(self, index: int, request: SpanRecord) -> list[LedgerEntry]:
        """Place an unanswered request, or change the cost of one that is in its trace already."""
        trace = self._traces.records[request.trace]
        entry = LedgerEntry(index, request, request, trace)
        if report := self.find_span((request.trace, request.id)):
            report.cost = request.cost
            self._add_effect(entry, {}, [report])
            return []
        if trace.plain is not None:
            self._activate(trace)
        self._place(trace, entry)
        self._traces.await_end(trace, request.id)  # A transcript may have its usage days later.
        return [entry]

    def _is_too_old(self, span: SpanRecord) -> bool:
        """Whether the call may have been counted and forgotten since."""
        return span.end < self._tx.now - self._tx.lifetimes.resends * SECOND + _CLOCK_SKEW

    def _prefetch(self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]]) -> None:
        active = {span.trace for span, its in zip(spans, events, strict=True) if not _is_plain(span, its)}
        self._tx.prefetch((TRACES, {span.trace for span in spans}), (ARCHIVE, active), *index_keys(spans))
        traces = self._traces.records
        if timed := {id for id in active if traces[id].timed}:
            calls = (span for span in spans if span.cost and span.trace in timed)
            self._tx.prefetch((BY_TIME, [key for span in calls for key in for_each_minute(span.trace, span)]))
        if long := {id for id in active if traces[id].paged or traces[id].overflows}:
            self._traces.prefetch(*((traces[s.trace], (s.id, s.parent)) for s in spans if s.trace in long))

    def _activate(self, trace: TraceRecord) -> None:
        """A trace's first GenAI span has come, so its plain spans now matter."""
        plain, trace.plain, earlier = trace.plain or (), None, len(self._effects)
        trace.charged = False
        self._traces.restore(trace)
        for id, parent, start, names in plain:
            span = SpanRecord(trace.id, id, ENDED, parent, start, start, names)
            self._place(trace, LedgerEntry(0, span, span, trace))
        del self._effects[earlier:]

    def _place(self, trace: TraceRecord, entry: LedgerEntry) -> None:
        """Put a span in its trace, and find the other reports of its call."""
        span = entry.span
        names, dependents, renamed = span.names, (), None
        if (
            span.logs
            or trace.expired_spans
            or trace.overflows
            or span.id in trace.spans
            or span.id in trace.paged
        ):
            if not self._join_known(trace, entry):
                return
            span, dependents = entry.span, self._attribution.take_dependents(trace, entry.span)
        else:
            trace.spans[span.id] = span
            if len(trace.spans) >= LISTED_SPANS:
                trace.overflows = True
        if names:
            renamed = self._attribution.note(trace, span, names)
            if renamed and trace.loosely_paired:
                self._pairing.review(trace)
            renamed = renamed if trace.charged or trace.guarded else None
            if NESTED_SESSION in names and span.parent and span.cost and span.cost.operation == "chat":
                dependents = [*dependents, *self._attribution.name_parent(trace, span)]
        affected = self._pair(trace, span, entry)
        if not span.parent and span.source in _WHOLE_SPANS:
            affected = [*affected, *self._end(trace)]
        if renamed or affected or dependents or span.duplicates:
            self._add_effect(entry, renamed or {}, [*affected, *dependents])

    def _pair(self, trace: TraceRecord, report: SpanRecord, entry: LedgerEntry) -> Sequence[SpanRecord]:
        affected = self._pairing.place(trace, report)
        for left_over in self._pairing.take_left_overs():
            self._left_overs.append((entry, left_over))
        return affected

    def _add_effect(self, entry: LedgerEntry, renamed: Renamed, affected: Sequence[SpanRecord]) -> None:
        self.may_correct = True
        if renamed or affected:
            self._effects.append(_Effect(entry, renamed, affected))

    def _join_known(self, trace: TraceRecord, entry: LedgerEntry) -> bool:
        """Join a span to any record that it has already. False if there is nothing more to place."""
        given = entry.span
        if self._traces.has_expired(trace, given.id):
            # It was counted long ago. Only a score can still be news.
            given.cost, entry.events = None, [each for each in entry.events if type(each) is QualityFeedback]
            given.logs = given.logs and LogRecords(
                tuple((given.end + at, "") for at in range(len(entry.events)))
            )
            entry.new = bool(given.logs and entry.events)
            if not entry.new:
                return False
        entry.span = span = self._traces.placeholder(trace, given.id)
        if given.logs:
            self._add_logs(trace, given, given.logs, entry)
            return False
        entry.new = span.state != ENDED
        if entry.new:
            _fill_in(span, given)
            if span.state == ENDED:
                trace.unended.pop(span.id, None)
        return entry.new

    def _add_logs(self, trace: TraceRecord, given: SpanRecord, logs: LogRecords, entry: LedgerEntry) -> None:
        """Log records add to their span's record, whether or not the span has come."""
        span = entry.span
        known, renamed, affected = span.names or {}, Renamed(), ()
        if names := {key: value for key, value in (given.names or {}).items() if key not in known}:
            span.names = known | names
            renamed = self._attribution.note(trace, span, names)
        before = span.logs = span.logs or LogRecords()
        seen = set(before.events)
        # A journal has the hashes but not the events.
        hashed = zip(entry.events, logs.events, strict=False)
        entry.events = [event for event, digest in hashed if digest not in seen]
        before.requested += tuple(tool for digest, tool in logs.events if tool and (digest, tool) not in seen)
        before.events = tuple(dict.fromkeys(before.events + logs.events))[-_MAX_LOGGED_EVENTS:]
        entry.new = bool(names) or not seen.issuperset(logs.events)
        if given.cost:
            # A record's usage is a report of its own beneath the span, and is paired like any other.
            report = self._traces.placeholder(trace, _log_report_id(given))
            if report.state != ENDED and not self._traces.has_expired(trace, report.id):
                _fill_in(
                    report, replace(given, parent=span.id, names=None, scope="", requested=(), event_kinds=0)
                )
                affected, entry.new = self._pair(trace, report, entry), True
        self._add_effect(entry, renamed, affected)

    def _end(self, trace: TraceRecord) -> list[SpanRecord]:
        """No more names are expected. Returns the spans whose charges may have waited for one."""
        trace.ended = True
        if not trace.waiting_since:
            return []
        trace.waiting_since = 0
        self._tx[WAITING].overwrite(trace.id, 0)
        spans = (span for key in self._rules.budget_keys for span in self._attribution.inheritors(trace, key))
        return [span for span in spans if span.duplicates or (span.charge and span.charge.undecided)]

    def _correct(self) -> list[LedgerEntry]:
        """Charge again the earlier spans that this batch has changed."""
        entries: list[LedgerEntry] = []
        effects, self._effects, traces = self._effects, [], self._traces.records
        for cause, renamed, affected in effects:
            trace, entry = cause.trace, LedgerEntry(cause.index, cause.given, cause.span, cause.trace)
            earlier = [span for span in affected if span.owner is not None]
            for key, before in renamed.items():
                if key == FALLBACK_SESSION:
                    key = SESSION
                spans = self._attribution.inheritors(trace, key, prune=True)
                earlier += [
                    span
                    for span in spans
                    if before is None or span.duplicates or (span.owner or {}).get(key) == before
                ]
                # A check, or the span's own log records, may also have come under the trace's id.
                provisional = spans or trace.guarded or trace.inheriting or cause.span.owner is not None
                if key == SESSION and before is None and provisional:
                    entry.merges = self._merges(trace, spans)
            for span in earlier:
                self._charge_again(traces[span.trace], span, entry)
            if entry.merges or entry.corrections or entry.charges:
                entries.append(entry)
        return entries

    def _charge_again(self, trace: TraceRecord, span: SpanRecord, entry: LedgerEntry) -> None:
        """If the span's session turns out to be a sub-agent's, that session joins the caller's."""
        old = (span.owner or {}).get(SESSION)
        session, names = self._charging.update(trace, span, entry)
        moved = old not in (session, *(merge.provisional for merge in entry.merges))
        if old and moved and old == self._attribution.innermost_session(trace, span):
            entry.merges += (SessionMerge(old, session, True, names.get(USER, ""), trace.id),)

    def _merges(self, trace: TraceRecord, spans: list[SpanRecord]) -> tuple[SessionMerge, ...]:
        """The sessions that a trace's spans were in until it named one, each with where it goes."""
        session, user = resolved(trace.names)[SESSION], trace.names.get(USER, "")
        fallbacks: dict[str, str] = {}
        if SESSION in trace.names and FALLBACK_SESSION in trace.names:
            fallbacks[trace.names[FALLBACK_SESSION]] = session
            for span in sorted(spans, key=lambda span: span.start):
                names = self._attribution.names(trace, span)
                fallbacks[names[FALLBACK_SESSION]] = names[SESSION]
        left = (SessionMerge(old, new, True, user, trace.id) for old, new in fallbacks.items() if old != new)
        return (SessionMerge(trace.id, session, True, user), *left)

    def _charge(self, trace: TraceRecord, span: SpanRecord, entry: LedgerEntry) -> None:
        """Complete a new span's entry with its charges, and with what the detectors have not had."""
        trace.charged = True
        entry.session, entry.names = self._charging.update(trace, span, entry)
        if span.duplicates or span.logs:
            self._join_reports(trace, span, entry)
        elif cost := span.cost:
            span.shown_pico = (span.charge and span.charge.pico) or None
            entry.call = None if cost.operation == "agent" else cost
            span.reported = span.event_kinds | MODEL_CALL if entry.call else span.event_kinds
        else:
            span.reported = span.event_kinds
        if (span.cost and span.cost.repeats == "cached") or (
            trace.ambiguous
            and trace.ambiguous.get(session_key(trace)) == 0
            and self._attribution.is_guess(trace, span, SESSION)
        ):
            # No model took this step, or several sessions share the trace and it may be another's.
            entry.events, entry.call, span.reported = (), None, 0

    def _join_reports(self, trace: TraceRecord, span: SpanRecord, entry: LedgerEntry) -> None:
        """Leave to a call's other reports the events that they gave, and the showing of its cost."""
        duplicates, given = self._charging.same_call(span, self._traces.duplicates(span)), entry.given
        leave_out_known(entry, duplicates, logged=given.source == "log")
        if given.source != "log":
            span.shown_pico = cost_to_show(span, duplicates) if span.cost else None
        elif given.cost and (report := self._traces.find_anywhere((span.trace, _log_report_id(given)))):
            self._charging.update(trace, report, entry)


def _order(numbered: tuple[int, SpanRecord]) -> int:
    return event_order(numbered[1].end, numbered[1].tool)


def _log_report_id(logged: SpanRecord) -> str:
    return xxh3_64_hexdigest(
        msgspec.json.encode((logged.id, (logged.cost and logged.cost.response_id) or logged.end))
    )


def _is_plain(span: SpanRecord, events: Sequence[Event]) -> bool:
    return not (span.cost or span.event_kinds or events) and span.source in _WHOLE_SPANS


def _fill_in(span: SpanRecord, given: SpanRecord) -> None:
    """Complete the record of a span that was known only from its children, its logs or while it was open."""
    span.state, span.parent, span.start, span.end = given.state, given.parent, given.start, given.end
    span.source, span.service, span.scope, span.cost = given.source, given.service, given.scope, given.cost
    span.tool, span.tool_name, span.tool_failed = given.tool, given.tool_name, given.tool_failed
    span.requested, span.event_kinds, span.match = given.requested, given.event_kinds, given.match
    span.prompt, span.conversation = given.prompt, given.conversation
    span.asked, span.answered = given.asked, given.answered
    if given.names:
        span.names = span.names | given.names if span.names else given.names
