"""Pairing reports that have the same response id, the same token counts, or in a guarded trace one parent."""

from collections.abc import Iterator
from operator import itemgetter

from ..events import Cost
from ..stores.transaction import Transaction
from .compare_texts import any_text_differs
from .compare_times import AT_ONCE, distance, overlap
from .duplicates import (
    Shared,
    is_duplicate,
    is_proven,
    is_span_and_its_settlement,
    is_tentative,
    only_counts_agree,
    same_reporter,
)
from .index_keys import short_hash, token_count_keys
from .left_over import LeftOvers
from .links import MAX_DUPLICATES, Links
from .records import (
    BY_PARENT,
    BY_RESPONSE_ID,
    BY_TOKEN_COUNTS,
    FIRST_RETRIEVALS,
    MAX_AUTHORITATIVE,
    MAX_MENTIONS,
    SEVERAL,
    Mention,
    ReportIndex,
    SpanKey,
    SpanRecord,
    TraceRecord,
)
from .traces import Traces

_MAX_TRIES = 32
_end_of = itemgetter(3)


class ByKey:
    def __init__(self, tx: Transaction, traces: Traces, links: Links, left_overs: LeftOvers) -> None:
        self._tx, self._traces, self._links, self._left_overs = tx, traces, links, left_overs
        self._by_id, self._by_counts, self._by_parent = tx[BY_RESPONSE_ID], tx[BY_TOKEN_COUNTS], tx[BY_PARENT]
        self._passed_over: list[SpanRecord] = []
        """The reports that the latest `pair` read and did not take, nearest first."""

    def pair(self, trace: TraceRecord, span: SpanRecord, cost: Cost) -> None:
        self._passed_over.clear()
        if (
            cost.repeats == "retrieval"
            and cost.response_id
            and self._was_retrieved_long_ago(span, cost.response_id)
        ):
            return
        mention = ((span.trace, span.id, span.start, span.end),)
        authoritative = cost.firsthand or cost.lazy or span.source != "span"
        if cost.response_id:
            self._index(self._by_id[cost.response_id], span, mention, "response id", authoritative)
        if (trace.guarded or span.source == "settlement") and span.parent:
            trace.guarded, settled = True, span.source == "settlement"
            self._index(self._by_parent[f"{trace.id}:{span.parent}"], span, mention, "parent", settled)
        for key in token_count_keys(span, cost):
            index = self._by_counts[key]
            if authoritative and cost.metered:
                self._index(index, span, mention, "token counts", True)
            else:
                reporter = short_hash(span.scope)
                index.reporter = SEVERAL if index.spans and index.reporter != reporter else reporter
                self._index(index, span, mention, "token counts", False)

    def pair_across_owners(self, report: SpanRecord) -> None:
        """After `pair` and all other rules, pair a span and a settlement that are both left over."""
        for other in self._passed_over:
            if is_span_and_its_settlement(report, other) and self._are_free(
                report, other, may_displace=False
            ):
                self._links.link(report, other)

    def pair_again(self, span: SpanRecord, may_displace: bool) -> None:
        """Find another partner by token counts for a report that has lost one."""
        for mentions in self._with_same_counts(span):
            self._pair_with_nearest(span, mentions, "token counts", may_displace)

    def candidates(self, span: SpanRecord, taken: SpanRecord) -> Iterator[SpanKey]:
        for mentions in self._with_same_counts(span):
            yield from _nearest_first(span, mentions, "token counts")

    def fits(self, span: SpanRecord, other: SpanRecord, shared: Shared = "token counts") -> bool:
        return is_duplicate(span, other, shared) and not self._links.have_other_owners(span, other)

    def may_separate(self, span: SpanRecord, partner: SpanRecord) -> bool:
        return not is_proven(span, partner)

    def _with_same_counts(self, span: SpanRecord) -> Iterator[tuple[Mention, ...]]:
        for key in token_count_keys(span, span.cost) if span.cost else ():
            index = self._by_counts[key]
            yield index.authoritative + index.spans

    def _was_retrieved_long_ago(self, span: SpanRecord, response_id: str) -> bool:
        """Pair a response's retrieval with its first. If that has expired, its duplicate is not charged."""
        first = self._tx[FIRST_RETRIEVALS][response_id]
        if not all(first):
            self._tx[FIRST_RETRIEVALS][response_id] = (span.trace, span.id)
        elif other := self._traces.find_anywhere(first):
            self._links.link(span, other)
        else:
            span.duplicates += (first,)
            return True
        return False

    def _index(
        self,
        index: ReportIndex,
        span: SpanRecord,
        mention: tuple[Mention],
        shared: Shared,
        authoritative: bool,
    ) -> None:
        """Pair a report with those in an index, and add it.

        Two ordinary spans are paired only by an id, or by their token counts if their scopes differ.
        """
        if authoritative and shared == "parent":
            if index.spans:  # Two settlements beneath one span are two calls.
                self._pair_with_nearest(span, index.spans, shared)
        elif index.spans and (authoritative or shared == "response id" or index.reporter == SEVERAL):
            self._pair_with_nearest(span, index.authoritative + index.spans, shared)
        elif index.authoritative and (
            shared != "token counts" or span.start <= max(map(_end_of, index.authoritative))
        ):
            self._pair_with_nearest(span, index.authoritative, shared)
        if authoritative:
            index.authoritative = (index.authoritative + mention)[-MAX_AUTHORITATIVE:]
        else:
            most = MAX_AUTHORITATIVE if index.reporter == SEVERAL else MAX_MENTIONS
            index.spans = (index.spans + mention)[-most:] if index.spans else mention

    def _pair_with_nearest(
        self, span: SpanRecord, candidates: tuple[Mention, ...], shared: Shared, may_displace: bool = True
    ) -> None:
        near = _nearest_first(span, candidates, shared)
        for first in range(0, min(len(near), _MAX_TRIES), MAX_DUPLICATES):
            others = list(self._links.read(near[first : first + MAX_DUPLICATES]))
            for other in others:
                if self._may_pair(span, other, shared, may_displace):
                    self._links.link(span, other)
                else:
                    self._passed_over.append(other)
            if (span.duplicates or span.source != "span") and _have_ids(span, *others):
                break  # Only a span with no partner yet looks on, for a library that reports no ids.

    def _may_pair(self, span: SpanRecord, other: SpanRecord, shared: Shared, may_displace: bool) -> bool:
        if not self.fits(span, other, shared):
            return False
        if shared == "response id" and (overlap(span, other) or span.source == other.source == "settlement"):
            return True
        # On less evidence, a report pairs with no second report from the same source, since equal calls may
        # well run side by side.
        are_free = self._are_free(span, other, may_displace)
        if not are_free and shared == "token counts" and not same_reporter(span, other):
            self._left_overs.note(self, span, other)
        return are_free

    def _are_free(self, span: SpanRecord, other: SpanRecord, may_displace: bool) -> bool:
        return self._is_free(span, other, may_displace) and self._is_free(other, span, may_displace)

    def _is_free(self, span: SpanRecord, other: SpanRecord, may_displace: bool) -> bool:
        if same_reporter(span, other):
            return False
        return not any(
            known.source == other.source
            and (known.scope == other.scope or not overlap(span, other))
            and (is_tentative(span, other) or not is_tentative(span, known))
            and not (may_displace and _gives_way(span, known, other))
            for known in self._traces.duplicates(span)
        )


def _nearest_first(span: SpanRecord, candidates: tuple[Mention, ...], shared: Shared) -> list[SpanKey]:
    """A framework may wait for any time before its client begins, so the end counts for more."""
    near = sorted(
        (min(abs(start - span.start), AT_ONCE) + abs(end - span.end), (trace, id))
        for trace, id, start, end in candidates
        if shared != "token counts" or (start <= span.end and span.start <= end)
    )
    return [key for _, key in near]


def _have_ids(*reports: SpanRecord) -> bool:
    return all(each.cost and each.cost.response_id for each in reports)


def _gives_way(span: SpanRecord, known: SpanRecord, other: SpanRecord) -> bool:
    """Of like calls the nearest are paired, or one that came early could leave two others with no partner."""
    if known.scope != other.scope:
        return False
    if (differs := any_text_differs(span, other)) != any_text_differs(span, known):
        return not (differs or is_proven(span, known))
    return distance(span, other) < distance(span, known) and only_counts_agree(span, known)
