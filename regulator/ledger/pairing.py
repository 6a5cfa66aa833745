"""Finding the other reports of a span's call. Each `by_` module is one way to find them."""

from collections.abc import Sequence

from ..stores.transaction import Transaction
from .attribution import Attribution
from .by_ancestry import ByAncestry
from .by_key import ByKey
from .by_match import ByMatch
from .by_time import ByTime
from .cache_hits import find_cache_hits
from .index_keys import time_keys
from .left_over import LeftOver, LeftOvers, free_a_partner
from .links import Links
from .records import EMBEDDINGS, METERED, UNMETERED, SpanRecord, TraceRecord
from .traces import Traces

_MAX_AGENTS = 256
_MAX_DISPLACED = 6
"""In a burst of like calls, each report that is paired anew may displace another."""


class Pairing:
    def __init__(self, tx: Transaction, traces: Traces, attribution: Attribution) -> None:
        self._tx, self._traces, self._links = tx, traces, Links(tx, traces, attribution)
        self._by_ancestry = ByAncestry(traces, self._links)
        self._left_overs = LeftOvers()
        self._by_key = ByKey(tx, traces, self._links, self._left_overs)
        self._by_match = ByMatch(tx, traces, self._links)
        self._by_time = ByTime(tx, traces, self._links, self._left_overs)

    def review(self, trace: TraceRecord) -> None:
        """Check a trace's pairs against its new names. The next `place` returns what this affects."""
        self._links.undo_across_owners(trace)

    def place(self, trace: TraceRecord, span: SpanRecord) -> Sequence[SpanRecord]:
        """Relate a span that has just come to the others. Returns those whose charges may now differ."""
        cost, covers, below, links = span.cost, span.covers, span.below, self._links
        if below and (cost or span.tool):
            self._by_ancestry.pair_with_inner(trace, span, below)
        if span.match:
            self._by_match.pair(span)
        if cost is None:
            if span.tool:
                below = (span.id,)
        elif cost.operation == "agent":
            if not covers & METERED and cost.metered:
                trace.agents = (*trace.agents[-_MAX_AGENTS:], span.id)
                below += (span.id,)
            covers |= METERED
        else:
            below += (span.id,)
            covers |= EMBEDDINGS if cost.operation == "embeddings" else METERED if cost.metered else UNMETERED
            if cost.repeats:
                links.affected += find_cache_hits(self._tx, self._traces, span, cost)
            self._by_key.pair(trace, span, cost)
            if keys := time_keys(span, cost, trace):
                self._by_time.pair(trace, span, cost, keys)
            self._by_key.pair_across_owners(span)
        if span.parent and (below or covers):
            self._by_ancestry.tell_ancestors(trace, span.parent, below, covers)
        if links.displaced or links.newly_metered:
            self._follow_links()
        if covers and trace.agents:
            self._by_ancestry.cover_agents(trace, span)
        return links.take_affected() if links.affected else ()

    def take_left_overs(self) -> Sequence[LeftOver]:
        """The reports that `place` has found only taken partners for. Their own may yet be in the batch."""
        if not self._left_overs:
            return ()
        left_overs = list(self._left_overs.values())
        self._left_overs.clear()
        return left_overs

    def pair_left_over(self, left_over: LeftOver) -> Sequence[SpanRecord]:
        """Returns the same as `place`."""
        free_a_partner(self._links, left_over)
        self._follow_links()
        return self._links.take_affected()

    def _follow_links(self) -> None:
        """Pair displaced reports anew, and tell the ancestors of calls that turn out to be metered."""
        links, rounds = self._links, 0
        while displaced := links.displaced:
            links.displaced, rounds = [], rounds + 1
            for report in displaced:
                self._by_key.pair_again(report, may_displace=rounds < _MAX_DISPLACED)
                self._by_time.pair_again(report, may_displace=rounds < _MAX_DISPLACED)
        while links.newly_metered:
            report = links.newly_metered.pop()
            self._by_ancestry.tell_ancestors(self._traces.records[report.trace], report.parent, (), METERED)
