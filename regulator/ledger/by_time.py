"""Pairing reports by their time, where one has no id or token counts to be found by.

Such a report is called partial here. Most traces have none, and their calls are not indexed at all.
"""

from ..events import Cost
from ..stores.transaction import Transaction
from .duplicates import distance, is_batched_with, is_duplicate, is_partial, is_tentative
from .index_keys import for_each_minute, is_timed, short_hash, time_keys
from .links import Links
from .records import BY_TIME, MAX_TIMED, OPEN, SpanKey, SpanRecord, Timed, TraceRecord
from .traces import Traces


class ByTime:
    def __init__(self, tx: Transaction, traces: Traces, links: Links) -> None:
        self._tx, self._traces, self._links = tx, traces, links

    def add(self, trace: TraceRecord, span: SpanRecord, cost: Cost) -> bool:
        """Whether the report may have candidates. A trace's first partial one adds its earlier calls too."""
        if is_partial(cost) and not trace.timed and is_timed(span, cost):
            trace.timed = True
            for earlier in self._traces.listed(trace):
                if earlier.cost and earlier is not span and is_timed(earlier, earlier.cost):
                    self._add(earlier, earlier.cost, for_each_minute(trace.id, earlier))
        return self._add(span, cost, self._keys(span, cost))

    def pair(self, span: SpanRecord, may_displace: bool = True) -> None:
        """Pair a report with the nearest one of each other reporter that has no nearer partner.

        A farther partner gives way, so the pairs are the same in any order of arrival.
        """
        for keys in self._candidates(span, span.cost) if span.cost else ():
            for other in self._links.read(keys):
                if not self._is_nearest(span, other, True):
                    break
                if self._is_nearest(other, span, may_displace) and is_duplicate(span, other, "time"):
                    self._links.link(span, other)
                    if not is_batched_with(other, span):
                        break
                    self._links.affected.append(other)

    def _is_nearest(self, span: SpanRecord, other: SpanRecord, may_displace: bool) -> bool:
        return all(
            may_displace and is_tentative(span, rival) and distance(span, other) < distance(span, rival)
            for rival in self._links.rivals(span, other)
        )

    def _candidates(self, span: SpanRecord, cost: Cost) -> list[list[SpanKey]]:
        """For each other reporter, those of its reports that may be of a span's call, nearest first."""
        own, partial = self._entry(span, cost), is_partial(cost)
        found: dict[int, set[Timed]] = {}
        for key in self._keys(span, cost):
            index = self._tx[BY_TIME][key]
            for other in (*index.partial, *index.complete) if partial else index.partial:
                if (
                    other.reporter != own.reporter
                    and other.start <= own.end
                    and own.start <= other.end
                    and (other.trace == own.trace or other.alone or own.alone)
                ):
                    found.setdefault(other.reporter, set()).add(other)
        return [
            [(other.trace, other.id) for other in sorted(reports, key=lambda other: distance(span, other))]
            for reports in found.values()
        ]

    def _keys(self, span: SpanRecord, cost: Cost) -> list[str]:
        trace = self._traces.records[span.trace]
        # The calls in `OVERFLOW` cannot be brought in later, and a provider SDK's are the likeliest needed.
        return time_keys(
            span, cost, trace.timed or (trace.overflows and cost.firsthand and span.source == "span")
        )

    def _add(self, span: SpanRecord, cost: Cost, keys: list[str]) -> bool:
        if not keys:
            return False
        entry, partial, indexes = self._entry(span, cost), is_partial(cost), self._tx[BY_TIME]
        for key in keys:
            reports = indexes[key].partial if partial else indexes[key].complete
            reports.append(entry)
            del reports[:-MAX_TIMED]
        return any(indexes[key].partial for key in keys)

    def _entry(self, span: SpanRecord, cost: Cost) -> Timed:
        alone = not span.parent
        if span.parent and is_partial(cost):
            # The span of a cancelled call may never end. A report beneath it then stands for it.
            above = self._traces.find(self._traces.records[span.trace], span.parent)
            alone = bool(above and above.state == OPEN and above.scope and not above.parent)
        reporter = short_hash(span.source + span.scope + ("batch" if cost.repeats == "batch" else ""))
        return Timed(span.trace, span.id, span.start, span.end, reporter, alone)
