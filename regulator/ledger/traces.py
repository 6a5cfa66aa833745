"""Finding and keeping the spans of a trace, however many it has and however old it is."""

from collections.abc import Iterable, Set
from itertools import count

from msgspec import Struct

from ..ids import bounded
from ..prices import Prices
from ..stores.transaction import Transaction
from .records import (
    ARCHIVE,
    BY_SILENCE,
    ENDED,
    OVERFLOW,
    TRACES,
    WAITING,
    ArchivedTrace,
    SpanKey,
    SpanRecord,
    TraceRecord,
)

INLINE_SPANS = 64
"""A trace's record is rewritten whole, so it holds only this many of its spans."""
_MAX_UNENDED = 4096
_SILENT_PAGE = 200


class LedgerRules(Struct, frozen=True):
    """What the ledger needs of the config."""

    prices: Prices
    inherited: tuple[str, ...]
    """The keys that an ancestor can name."""
    budget_keys: tuple[str, ...]
    """Those of them that a budget is kept by."""
    longest_wait: int
    """For how many nanoseconds a trace's new spans go on putting off its closing."""


class Traces:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.records, self._overflow, self._archive = tx[TRACES], tx[OVERFLOW], tx[ARCHIVE]

    def find(self, trace: TraceRecord, span_id: str) -> SpanRecord | None:
        """A span's record. In a long trace, a span that is not known may give a blank one."""
        span = trace.spans.get(span_id)
        return self._overflow[f"{trace.id}:{span_id}"] if span is None and trace.overflows else span

    def find_anywhere(self, key: SpanKey) -> SpanRecord | None:
        span = self.find(self.records[key[0]], key[1])
        return span if span and span.state == ENDED else None

    def find_all(self, trace: TraceRecord, span_ids: list[str]) -> list[SpanRecord]:
        self.prefetch(trace, span_ids)
        return [span for span_id in span_ids if (span := self.find(trace, span_id))]

    def prefetch(self, trace: TraceRecord, span_ids: Iterable[str]) -> None:
        if trace.overflows:
            self._tx.prefetch((OVERFLOW, [f"{trace.id}:{id}" for id in span_ids if id not in trace.spans]))

    def placeholder(self, trace: TraceRecord, span_id: str) -> SpanRecord:
        """A span's record, which is made if the span is yet to come."""
        if (span := self.find(trace, span_id)) is None:
            span = trace.spans[span_id] = SpanRecord(trace.id, span_id)
            trace.overflows = len(trace.spans) >= INLINE_SPANS
        return span

    def await_end(self, trace: TraceRecord, span_id: str) -> None:
        """Keep the trace until this span has ended."""
        unended = trace.unended
        unended[span_id] = None
        if len(unended) > _MAX_UNENDED:
            # Spans that are filtered out never come. The first stay, as the root is among them.
            ids = list(unended)
            trace.unended = dict.fromkeys(ids[:INLINE_SPANS] + ids[-_MAX_UNENDED // 2 :])

    def restore(self, trace: TraceRecord) -> None:
        """If the trace's record has expired, take back what the archive kept of it."""
        archived = self._archive[trace.id]
        if archived.spans:
            trace.expired_spans, trace.overflows, trace.ended = archived.spans, archived.overflows, True
            trace.names, trace.named_at = archived.names.copy(), dict.fromkeys(archived.names, 0)

    def archive(self) -> None:
        """Keep what must outlive the records of the traces that this transaction has used."""
        lifetimes = self._tx.lifetimes
        outlasts = lifetimes.sessions >= lifetimes.resends
        for trace in self.records.values():
            if trace.spans and not (trace.unended and outlasts):
                ended = " ".join([span.id for span in trace.spans.values() if span.state == ENDED])
                spans = f"{trace.expired_spans or ' '}{ended} "
                self._archive.overwrite(trace.id, ArchivedTrace(spans, trace.names, trace.overflows))


def silent_traces(tx: Transaction, before: int, others: Set[str]) -> list[str]:
    """Some of the traces whose charges wait for a name, and which have sent nothing since `before`.

    A trace whose calls were all made by the services in `others` is left for their application's budgets.
    """
    for offset in count(0, _SILENT_PAGE):
        ids = [id for id, heard in tx.top(WAITING, BY_SILENCE, offset, _SILENT_PAGE) if heard <= before]
        if not (ids and others):
            return ids
        tx.prefetch((TRACES, ids))
        if own := [id for id in ids if not _is_charged_only_to(tx[TRACES][id], others)]:
            return own
    return []


def _is_charged_only_to(trace: TraceRecord, services: Set[str]) -> bool:
    charged = {bounded(span.charge.service) for span in trace.spans.values() if span.charge}
    return bool(charged) and charged <= services
