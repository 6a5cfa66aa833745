"""Finding and keeping the spans of a trace, however many it has and however old it is."""

from collections.abc import Iterable, Set
from itertools import count

from msgspec import Struct

from ..events import SECOND
from ..ids import bounded
from ..prices import Prices
from ..stores.transaction import Transaction
from .records import (
    ARCHIVE,
    BY_EXPIRY,
    BY_SILENCE,
    ENDED,
    FINISHED,
    OVERFLOW,
    PAGES,
    TRACES,
    WAITING,
    ArchivedTrace,
    SpanKey,
    SpanRecord,
    TraceRecord,
)

LISTED_SPANS = 256
"""A trace's record lists this many of its spans."""
_PAGE_FROM, _STAY_IN_TRACE = 6, 2
_MAX_UNENDED = 4096
_TRACES_AT_ONCE = 200


class LedgerRules(Struct, frozen=True):
    """What the ledger needs of the config."""

    prices: Prices
    inherited: tuple[str, ...]
    """The keys that an ancestor can name."""
    budget_keys: tuple[str, ...]
    """Those of them that a budget is kept by."""
    longest_wait: int
    """A busy trace's charges wait for a name for at most this many nanoseconds, plus the usual silence."""


class Traces:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.records, self._overflow, self._archive = tx[TRACES], tx[OVERFLOW], tx[ARCHIVE]

    def find(self, trace: TraceRecord, span_id: str) -> SpanRecord | None:
        """A span's record. In a long trace, a span that is not known may give a blank one."""
        if (span := trace.spans.get(span_id)) is not None:
            return span
        if (page := trace.paged.get(span_id)) is not None:
            return self._tx[PAGES][f"{trace.id}:{page}"].get(span_id)
        return self._overflow[f"{trace.id}:{span_id}"] if trace.overflows else None

    def find_anywhere(self, key: SpanKey) -> SpanRecord | None:
        span = self.find(self.records[key[0]], key[1])
        return span if span and span.state == ENDED else None

    def duplicates(self, span: SpanRecord) -> list[SpanRecord]:
        return [other for key in span.duplicates if (other := self.find_anywhere(key))]

    def find_all(self, trace: TraceRecord, span_ids: list[str]) -> list[SpanRecord]:
        self.prefetch((trace, span_ids))
        return [span for span_id in span_ids if (span := self.find(trace, span_id))]

    def listed(self, trace: TraceRecord) -> list[SpanRecord]:
        """All of a trace's spans but those in `OVERFLOW`."""
        return [*self.find_all(trace, list(trace.paged)), *trace.spans.values()]

    def has_expired(self, trace: TraceRecord, span_id: str) -> bool:
        """Whether a span was counted, and its record is gone."""
        if span_id in trace.paged:
            return (span := self.find(trace, span_id)) is None or span.state != ENDED
        return f" {span_id} " in trace.expired_spans

    def prefetch(self, *wanted: tuple[TraceRecord, Iterable[str]]) -> None:
        """Read in one round trip those of these spans that lie outside their trace's record."""
        pages, others = set[str](), list[str]()
        for trace, span_ids in wanted if self._tx.source else ():
            for id in span_ids:
                if id in trace.paged:
                    pages.add(f"{trace.id}:{trace.paged[id]}")
                elif trace.overflows and id and id not in trace.spans:
                    others.append(f"{trace.id}:{id}")
        if pages or others:
            self._tx.prefetch((PAGES, pages), (OVERFLOW, others))

    def placeholder(self, trace: TraceRecord, span_id: str) -> SpanRecord:
        """A span's record, which is made if the span is yet to come."""
        if (span := self.find(trace, span_id)) is None:
            span = trace.spans[span_id] = SpanRecord(trace.id, span_id)
            trace.overflows |= len(trace.spans) >= LISTED_SPANS
        return span

    def await_end(self, trace: TraceRecord, span_id: str) -> None:
        """Keep the trace until this span has ended."""
        unended = trace.unended
        unended[span_id] = None
        if len(unended) > _MAX_UNENDED:
            # Spans that are filtered out never come. The first stay, as the root is among them.
            ids = list(unended)
            trace.unended = dict.fromkeys(ids[:LISTED_SPANS] + ids[-_MAX_UNENDED // 2 :])

    def restore(self, trace: TraceRecord) -> None:
        """If the trace's record has expired, take back what the archive kept of it."""
        archived = self._archive[trace.id]
        if archived.spans:
            trace.expired_spans, trace.overflows, trace.ended = archived.spans, archived.overflows, True
            trace.names, trace.named_at = archived.names.copy(), dict.fromkeys(archived.names, 0)

    def finish(self) -> None:
        """Make the traces that this transaction has used ready to be stored."""
        lifetimes, stored_before = self._tx.lifetimes, self.records.bases
        outlasts = lifetimes.sessions >= lifetimes.resends
        for trace in self.records.values():
            if not trace.spans:
                continue
            ended = [span.id for span in trace.spans.values() if span.state == ENDED]
            # An open trace's own record is kept for longer than its archive would be.
            if not (trace.unended and outlasts):
                spans = f"{trace.expired_spans or ' '}{' '.join([*trace.paged, *ended])} "
                self._archive.overwrite(trace.id, ArchivedTrace(spans, trace.names, trace.overflows))
            if len(ended) >= _PAGE_FROM and trace.id in stored_before:
                self._add_page(trace, ended[:-_STAY_IN_TRACE])
            if trace.paged and not trace.unended:
                self._tx[FINISHED].overwrite(trace.id, trace.page_keys)

    def _add_page(self, trace: TraceRecord, span_ids: list[str]) -> None:
        page = len(trace.page_keys)
        self._tx[PAGES].overwrite(f"{trace.id}:{page}", {id: trace.spans.pop(id) for id in span_ids})
        trace.paged |= dict.fromkeys(span_ids, page)
        trace.overflows |= len(trace.paged) >= LISTED_SPANS


def expired_traces(tx: Transaction, now: int) -> list[list[str]]:
    """The finished traces that have pages and whose time is up, in groups for `drop_traces`."""
    ids = tx.ranked_keys(FINISHED, BY_EXPIRY, up_to=now // SECOND, limit=500 * _TRACES_AT_ONCE)
    return [ids[start : start + _TRACES_AT_ONCE] for start in range(0, len(ids), _TRACES_AT_ONCE)]


def drop_traces(tx: Transaction, trace_ids: list[str]) -> None:
    """Delete these traces with their pages. One that has gone on since it finished stays."""
    tx.prefetch((FINISHED, trace_ids), (TRACES, trace_ids))
    for id in trace_ids:
        pages, tx[FINISHED][id] = tx[FINISHED][id], []
        # A record with no pages is a new one, made after the old one had expired.
        if (trace := tx[TRACES][id]).paged:
            if trace.unended:
                continue
            tx[TRACES][id] = TRACES.blank(id)
        for key in pages:
            tx[PAGES].overwrite(key, {})


def silent_traces(tx: Transaction, before: int, others: Set[str]) -> list[str]:
    """Some of the traces whose charges wait for a name, and which have sent nothing since `before`.

    A trace whose calls were all made by the services in `others` is left for their application's budgets.
    """
    for offset in count(0, _TRACES_AT_ONCE):
        ids = [id for id, heard in tx.top(WAITING, BY_SILENCE, offset, _TRACES_AT_ONCE) if heard <= before]
        if not (ids and others):
            return ids
        tx.prefetch((TRACES, ids))
        if own := [id for id in ids if not _is_charged_only_to(Traces(tx).listed(tx[TRACES][id]), others)]:
            return own
    return []


def _is_charged_only_to(spans: list[SpanRecord], services: Set[str]) -> bool:
    charged = {bounded(span.charge.service) for span in spans if span.charge}
    return bool(charged) and charged <= services
