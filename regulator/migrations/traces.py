"""Format 1's spans, traces and indexes, so that a resend, a late root or a duplicate is still known."""

from collections.abc import Iterator
from functools import lru_cache

from ..events import Cost, Usage
from ..ledger.from_observations import MODEL_CALL
from ..ledger.index_keys import token_count_keys
from ..ledger.records import (
    BY_PARENT,
    BY_RESPONSE_ID,
    BY_TOKEN_COUNTS,
    ENDED,
    MAX_DEPTH,
    METERED,
    OVERFLOW,
    SPAN_LISTS,
    WAITING,
    LogRecords,
    Mention,
    ReportIndex,
    SpanKey,
    SpanRecord,
    ToolCharge,
    TraceRecord,
)
from ..ledger.traces import LISTED_SPANS, Traces
from ..owner_keys import SESSION, UNATTRIBUTED, USER
from ..stores.backend import Write
from ..stores.paged_list import PagedList
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .conversion import Conversion
from .format_1 import OldBooking, OldEntry, OldIndex, OldNode, OldTrace
from .history import Backfill

_TRACE_ID_LENGTH, _SPAN_ID_LENGTH = 32, 16
_SPANS_IN_MEMORY = 256
_MAX_AGENTS = 256
_MAX_LOGGED_EVENTS = 1024


def convert(conversion: Conversion, history: Backfill) -> Iterator[Write]:
    """The writes for all traces, and for the indexes that find a call's duplicates."""
    converter = _TraceConverter(conversion, history)
    for id, old, ttl in conversion.scan("t:", OldTrace):
        yield from converter.trace(id, old, ttl or 0)
    for id, heard, ttl in conversion.scan("w:", int):
        yield from conversion.write(WAITING, id, heard, ttl)
    for id, index, ttl in conversion.scan("i:=", OldIndex):
        yield from conversion.write(BY_RESPONSE_ID, id, converter.index(index), ttl)
    for counts, index, ttl in conversion.scan("i:+", OldIndex):
        for key, of_minute in _by_minute(counts, converter.index(index)).items():
            yield from conversion.write(BY_TOKEN_COUNTS, key, of_minute, ttl)


def _by_minute(counts: str, index: ReportIndex) -> dict[str, ReportIndex]:
    """Format 1 had one index for each pair of token counts. It is now split by minute."""
    input_tokens, output_tokens = map(int, counts.split(":"))
    cost, minutes = Cost("", Usage(input_tokens, output_tokens)), dict[str, ReportIndex]()

    def holding(mention: Mention) -> list[ReportIndex]:
        keys = token_count_keys(SpanRecord("", "", start=mention[2], end=mention[3]), cost)
        return [minutes.setdefault(key, ReportIndex()) for key in keys]

    for mention in index.spans:
        for of_minute in holding(mention):
            of_minute.spans += (mention,)
    for mention in index.authoritative:
        for of_minute in holding(mention):
            of_minute.authoritative += (mention,)
    return minutes


class _TraceConverter:
    def __init__(self, conversion: Conversion, history: Backfill) -> None:
        self._conversion, self._history = conversion, history
        self._old_node = lru_cache(1024)(self._read_node)

    def trace(self, id: str, old: OldTrace, ttl: int) -> Iterator[Write]:
        """A trace's record and all that hangs on it. A long trace is written a few spans at a time."""
        conversion, tx = self._conversion, Transaction(None)
        trace = TraceRecord(
            id, old.dormant, ended=old.ended, ambiguous=old.doubts, waiting_since=old.waiting,
            names={key: value for key, (_, value) in old.names.items()},
            named_at={key: start for key, (start, _) in old.names.items()},
        )  # fmt: skip
        for parent, index, index_ttl in conversion.scan("i:^" + id, OldIndex):
            trace.guarded = True
            yield from conversion.write(BY_PARENT, f"{id}:{parent}", self.index(index), index_ttl)
        # An id that a caller made up can be the start of another.
        for _, node, _ in conversion.scan("n:" + id, OldNode) if old.dormant is None else ():
            if node.trace == id and (charge := self._add(tx, trace, old, node).charge):
                yield from self._history.add_charge(charge)
            if len(tx[OVERFLOW]) >= _SPANS_IN_MEMORY:
                yield from conversion.writes(tx, ttl)
                tx = Transaction(None)
        traces = Traces(tx)
        traces.records[id] = trace
        traces.finish()
        yield from conversion.writes(tx, ttl)

    def index(self, old: OldIndex) -> ReportIndex:
        """An index of reports, with trace ids and span ids apart."""
        spans, authoritative = (
            tuple((*self._split(key), start, end) for key, start, end in mentions)
            for mentions in (old.spans, old.witnesses)
        )
        return ReportIndex(spans, authoritative)

    def _add(self, tx: Transaction, trace: TraceRecord, old: OldTrace, node: OldNode) -> SpanRecord:
        span = self._span(old, node)
        if trace.overflows:
            tx[OVERFLOW][f"{trace.id}:{span.id}"] = span
            inherited = {*old.heirs, *self._conversion.policy.ledger.inherited} if node.enrolled else ()
            for key in sorted(key for key in inherited if key not in (span.names or ())):
                SPAN_LISTS.append(tx, trace.id + key, trace.inheriting.setdefault(key, PagedList()), span.id)
        else:
            trace.spans[span.id] = span
            trace.overflows = len(trace.spans) >= LISTED_SPANS
        for page in range(node.waiters.pages if node.waiters else 0):
            key = f"{page}:{trace.id}{span.id}"
            tx[SPAN_LISTS.table][key] = self._conversion.get("h:" + key, list[str]) or []
        if span.state != ENDED and (span.below or span.covers):
            Traces(tx).await_end(trace, span.id)
        if span.charge and span.cost and span.cost.operation == "agent" and not span.covers & METERED:
            trace.agents = (*trace.agents[-_MAX_AGENTS:], span.id)
        return span

    def _span(self, trace: OldTrace, node: OldNode) -> SpanRecord:
        span = SpanRecord(
            node.trace, node.span, node.state, node.parent, node.start, node.end, node.names, node.source,
            node.service, node.scope, node.cost, node.tool, node.tool_name, node.tool_failed, node.asked,
            event_kinds=node.told & ~MODEL_CALL, logs=_logs(node), below=node.below, covers=node.covers,
            duplicates=tuple(map(self._split, node.twins)), dependents=node.waiters, reported=node.told,
            shown_pico=node.pico, decisions=node.decisions,
        )  # fmt: skip
        if node.enrolled:
            span.owner = self._names(trace, node)
        if booking := node.booked:
            names = self._charged_names(trace, node, booking)
            if booking.ran or booking.asked:
                span.tool_charge = ToolCharge(
                    1, node.trace + node.span, booking.session, node.service, names, node.start,
                    node.end - node.start, node.tool_name if booking.ran else None, node.tool_failed,
                    booking.asked,
                )  # fmt: skip
            if booking.entry and node.cost:
                span.charge = self._charge(trace, node, span, node.cost, booking, booking.entry, names)
        return span

    def _charge(
        self,
        trace: OldTrace,
        node: OldNode,
        span: SpanRecord,
        cost: Cost,
        booking: OldBooking,
        entry: OldEntry,
        names: dict[str, str],
    ) -> CostUpdate:
        """The charge whose withdrawal takes back exactly what the booking added."""
        conversion = self._conversion
        service = node.service or next((twin.service for twin in self._twins(node) if twin.service), "")
        counted = cost.guess or conversion.policy.prices.assumed if entry.unmetered else entry.usage
        tokens = next(
            (posting.amount for posting in booking.postings if posting.unit == "tokens"),
            counted.input_tokens + counted.output_tokens,
        )
        # Format 1 does not mark a charge that waits. It only lacks the postings.
        undecided: tuple[str, ...] = ()
        if trace.waiting or any(other.waiting for other in self._traces_of_twins(node)):
            posted = {conversion.per.get(posting.budget) for posting in booking.postings}
            undecided = tuple(key for key in trace.heirs if key not in posted)
        # Nor does it say when a call was charged. One that still waits must count as newer than any reset.
        first_charged = conversion.now if undecided else min(node.start, conversion.now)
        return CostUpdate(
            1, span.trace, span.id, span.cause, booking.session, booking.user, service, entry.provider,
            entry.model, entry.usage, entry.pico, entry.estimated_pico, entry.saved_pico, entry.calls,
            entry.unpriced, entry.unmetered, entry.error, cost.operation == "agent" or span.source == "log",
            span.start, entry.duration, tokens, cost.finish_reason, names, undecided, max(first_charged, 1),
        )  # fmt: skip

    def _charged_names(self, trace: OldTrace, node: OldNode, booking: OldBooking) -> dict[str, str]:
        """The names that a call was charged under: the booking's, else those of any of its reports."""
        names = self._names(trace, node)
        for twin in self._twins(node) if trace.heirs.keys() - names.keys() - {SESSION, USER} else ():
            if other := self._conversion.get("t:" + twin.trace, OldTrace):
                names = self._names(other, twin) | names
        for posting in booking.postings:
            if (per := self._conversion.per.get(posting.budget)) in trace.heirs:
                names[per] = "" if posting.key == UNATTRIBUTED else posting.key
        names |= {SESSION: booking.session if booking.named else "", USER: booking.user}
        return {key: value for key, value in names.items() if value}

    def _names(self, trace: OldTrace, node: OldNode) -> dict[str, str]:
        """For each key, the span's own value, else its nearest ancestor's, else its trace's."""
        names, ancestor = dict(node.names or {}), node
        for _ in range(MAX_DEPTH):
            if trace.doubts.keys() <= names.keys() or not ancestor.parent:
                break
            if (ancestor := self._old_node(node.trace + ancestor.parent)) is None:
                break
            names = (ancestor.names or {}) | names
        return {key: value for key, (_, value) in trace.names.items()} | names

    def _twins(self, node: OldNode) -> Iterator[OldNode]:
        return filter(None, map(self._old_node, node.twins))

    def _traces_of_twins(self, node: OldNode) -> Iterator[OldTrace]:
        others = {id for id, _ in map(self._split, node.twins)} - {node.trace}
        return filter(None, (self._conversion.get("t:" + id, OldTrace) for id in others))

    def _split(self, key: str) -> SpanKey:
        """The trace id and the span id, which format 1 ran together."""
        if len(key) != _TRACE_ID_LENGTH + _SPAN_ID_LENGTH and (node := self._old_node(key)):
            return node.trace, node.span
        return key[:-_SPAN_ID_LENGTH], key[-_SPAN_ID_LENGTH:]

    def _read_node(self, key: str) -> OldNode | None:
        return self._conversion.get("n:" + key, OldNode)


def _logs(node: OldNode) -> LogRecords | None:
    if not (node.heard or node.logged or node.logged_asks or node.log_decisions):
        return None
    # Format 1 does not say which event asked for which tool, so each may have asked for any.
    events = [(digest, tool) for digest in node.heard for tool in dict.fromkeys(("", *node.logged_asks))]
    return LogRecords(tuple(events[-_MAX_LOGGED_EVENTS:]), node.logged_asks, node.logged, node.log_decisions)
