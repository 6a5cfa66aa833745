"""Pairing reports by their time, where one has no id or token counts to be found by.

Such a report is called partial here. Most traces have none. Of their calls, only those are indexed whose
other reports may be in another trace.
"""

from collections.abc import Iterator, Sequence, Set
from functools import lru_cache, partial

from ..events import Cost
from ..owner_keys import SESSION
from ..stores.transaction import Transaction
from .compare_costs import is_partial, model_names
from .compare_times import AT_ONCE, NEAR, distance, lies_in_detached
from .duplicates import is_batched_with, is_duplicate, is_span_and_its_settlement, is_tentative, traced_apart
from .index_keys import for_each_minute, is_timed, short_hash, time_keys
from .left_over import LeftOvers
from .links import Links
from .records import BY_TIME, MAX_TIMED, OPEN, SpanKey, SpanRecord, Timed, TraceRecord
from .traces import Traces

_MODEL_BITS = 62
_MAX_UNSOUGHT = 64
"""Most services have no partial report, and should not pay for rewriting long lists of their root spans."""


class ByTime:
    def __init__(self, tx: Transaction, traces: Traces, links: Links, left_overs: LeftOvers) -> None:
        self._tx, self._traces, self._links, self._left_overs = tx, traces, links, left_overs

    def pair(self, trace: TraceRecord, span: SpanRecord, cost: Cost, keys: Sequence[str]) -> None:
        """List a report under its `time_keys`, and pair it. A trace's first partial one lists its calls."""
        lacks_counts = is_partial(cost)
        if lacks_counts and not trace.timed:
            trace.timed = True
            for call in self._traces.listed(trace):
                if call.cost and call is not span and is_timed(call, call.cost):
                    self._add(call, call.cost, for_each_minute(trace.id, call), is_partial(call.cost))
        if self._add(span, cost, keys, lacks_counts):
            self._pair_with_nearest(span, cost, keys, may_displace=True)

    def pair_again(self, span: SpanRecord, may_displace: bool) -> None:
        """Find another partner for a report that has lost one."""
        if cost := span.cost:
            keys = time_keys(span, cost, self._traces.records[span.trace])
            self._pair_with_nearest(span, cost, keys, may_displace)

    def _pair_with_nearest(
        self, span: SpanRecord, cost: Cost, keys: Sequence[str], may_displace: bool
    ) -> None:
        """Pair a report with the nearest one of each other reporter that has no nearer partner.

        A farther partner gives way, so the pairs are the same in any order of arrival.
        """
        for candidates in self._candidates(span, cost, keys):
            for other in self._links.read(candidates):
                if span.duplicates and not self._is_nearest(span, other, True):
                    break
                if not self._is_nearest(other, span, may_displace):
                    self._left_overs.note(self, span, other)
                elif self.fits(span, other):
                    self._links.link(span, other)
                    if not is_batched_with(other, span):
                        break
                    self._links.affected.append(other)

    def candidates(self, span: SpanRecord, taken: SpanRecord) -> Iterator[SpanKey]:
        if cost := span.cost:
            keys = time_keys(span, cost, self._traces.records[span.trace])
            yield from self._nearest_first(span, cost, self._listed(cost, keys).get(_reporter(taken), []))

    def may_separate(self, span: SpanRecord, partner: SpanRecord) -> bool:
        return is_tentative(span, partner)

    def fits(self, span: SpanRecord, other: SpanRecord) -> bool:
        near = span.trace == other.trace or self._is_alone(span) or self._is_alone(other)
        return (
            (near or traced_apart(span, other) or is_span_and_its_settlement(span, other))
            and is_duplicate(span, other, "time")
            and not self._links.have_other_owners(span, other)
        )

    def _is_nearest(self, span: SpanRecord, other: SpanRecord, may_displace: bool) -> bool:
        for rival in self._links.rivals(span, other):
            if not (
                may_displace and distance(span, other) < distance(span, rival) and is_tentative(span, rival)
            ):
                return False
        return True

    def _candidates(self, span: SpanRecord, cost: Cost, keys: Sequence[str]) -> Iterator[list[SpanKey]]:
        """For each other reporter, those of its reports that may be of a span's call, nearest first."""
        known = self._traces.duplicates(span)
        proven = (each for each in known if not (is_tentative(span, each) or _is_in_batch(each)))
        listed = self._listed(cost, keys, skipped={_reporter(span), *map(_reporter, proven)})
        for reporter in sorted(listed):
            yield self._nearest_first(span, cost, listed[reporter])

    def _listed(
        self, cost: Cost, keys: Sequence[str], skipped: Set[int] = frozenset()
    ) -> dict[int, list[Timed]]:
        """By reporter. Two reports that have all their counts are not paired by time."""
        listed: dict[int, list[Timed]] = {}
        for key in keys:
            index = self._tx[BY_TIME][key]
            for reports in (index.partial, index.complete) if is_partial(cost) else (index.partial,):
                for reporter in reports.keys() - skipped:
                    listed.setdefault(reporter, []).extend(reports[reporter])
        return listed

    def _nearest_first(self, span: SpanRecord, cost: Cost, reports: list[Timed]) -> list[SpanKey]:
        own = self._entry(span, cost)
        return [(other.trace, other.id) for other in sorted(_near(own, reports), key=partial(distance, own))]

    def _add(self, span: SpanRecord, cost: Cost, keys: Sequence[str], lacks_counts: bool) -> bool:
        """Whether the report may have candidates."""
        entry, reporter, has_candidates = self._entry(span, cost), _reporter(span), False
        for key in keys:
            index = self._tx[BY_TIME][key]
            reports = (index.partial if lacks_counts else index.complete).setdefault(reporter, [])
            reports.append(entry)
            if index.partial:
                has_candidates = True
            if len(reports) > _MAX_UNSOUGHT:
                del reports[: -MAX_TIMED if index.partial or key.startswith(span.trace) else -_MAX_UNSOUGHT]
        return has_candidates

    def _entry(self, span: SpanRecord, cost: Cost) -> Timed:
        models = _model_bits(cost.model, cost.request_model)
        if span.source == "settlement":
            # Its span may be in any trace, and may have read the session from another setting.
            return Timed(span.trace, span.id, span.start, span.end, True, models, 0, False, span.asked)
        session = short_hash(name) if span.names and (name := span.names.get(SESSION)) else 0
        alone = self._is_alone(span)
        return Timed(
            span.trace, span.id, span.start, span.end, alone, models, session, cost.detached, span.asked
        )

    def _is_alone(self, span: SpanRecord) -> bool:
        if not (span.parent and span.cost and is_partial(span.cost)):
            return not span.parent
        # The span of a cancelled call may never end. A report beneath it then stands for it.
        above = self._traces.find(self._traces.records[span.trace], span.parent)
        return bool(above and above.state == OPEN and above.scope and not above.parent)


def _near(own: Timed, reports: list[Timed]) -> set[Timed]:
    """The reports that the index cannot rule out. In a busy service, this spares reading most traces."""
    trace, start, end = own.trace, own.start, own.end
    return {
        other
        for other in reports
        if other.models & own.models
        and other.start <= end
        and start <= other.end
        and (
            other.trace == trace
            or abs(other.start - start) <= AT_ONCE
            or abs(other.end - end) <= AT_ONCE
            or (
                abs(other.end - end) <= NEAR
                and (lies_in_detached(own, other) or lies_in_detached(other, own))
            )
            or ((own.alone or other.alone) and (not own.session or other.session in (0, own.session)))
        )
    }


@lru_cache(maxsize=256)
def _model_bits(model: str, request_model: str) -> int:
    names = model_names(Cost(model, request_model=request_model))
    return sum({1 << short_hash(name) % _MODEL_BITS for name in names}) or -1


def _reporter(span: SpanRecord) -> int:
    return short_hash(span.source + span.scope + ("batch" if _is_in_batch(span) else ""))


def _is_in_batch(span: SpanRecord) -> bool:
    return bool(span.cost and span.cost.repeats == "batch")
