"""Finding reports by their time, for a report that has no id or token counts to be found by.

Such a report is called partial here. Most traces have none, and their calls are not indexed at all.
"""

from functools import lru_cache

from xxhash import xxh32_intdigest

from ..events import SECOND, Cost
from ..stores.transaction import Transaction
from .duplicates import NEAR, distance, is_partial
from .records import BY_TIME, MAX_TIMED, OPEN, SpanKey, SpanRecord, Timed, TraceRecord
from .traces import Traces

MINUTE = 60 * SECOND
_MAX_MINUTES = 16
_SLOT = 4 * SECOND


@lru_cache(maxsize=256)
def short_hash(name: str) -> int:
    return xxh32_intdigest(name.encode(errors="replace"))


def for_each_minute(prefix: str, span: SpanRecord) -> list[str]:
    first, last = span.start // MINUTE, span.end // MINUTE
    return [f"{prefix}:{minute}" for minute in range(max(first, last - _MAX_MINUTES), last + 1)]


def time_keys(span: SpanRecord, cost: Cost, in_timed_trace: bool = False) -> list[str]:
    """Two reports that may be paired by their times share a key, of their trace or of their service."""
    partial = is_partial(cost)
    if not (partial or in_timed_trace or not span.parent) or not _is_timed(span, cost):
        return []
    keys = for_each_minute(span.trace, span) if partial or in_timed_trace else []
    # A settlement names no service where the program has no tracing, and so no span to pair with.
    if (partial or not span.parent) and (span.service or span.source != "settlement"):
        margins = (-NEAR, NEAR) if partial else (0,)
        slots = {(time + margin) // _SLOT for time in (span.start, span.end) for margin in margins}
        keys += [f"{short_hash(span.service)}/{slot}" for slot in sorted(slots)]
    return keys


def _is_timed(span: SpanRecord, cost: Cost) -> bool:
    """Log records lack their call's times, and a coding agent's reports are paired by their `match`."""
    return span.source in ("span", "record", "settlement") and not span.match and cost.operation != "agent"


class TimeIndex:
    def __init__(self, tx: Transaction, traces: Traces) -> None:
        self._tx, self._traces = tx, traces

    def add(self, trace: TraceRecord, span: SpanRecord, cost: Cost) -> bool:
        """Whether the report may have candidates. A trace's first partial one adds its earlier calls too."""
        if is_partial(cost) and not trace.timed and _is_timed(span, cost):
            trace.timed = True
            for earlier in self._traces.listed(trace):
                if earlier.cost and earlier is not span and _is_timed(earlier, earlier.cost):
                    self._add(earlier, earlier.cost, for_each_minute(trace.id, earlier))
        return self._add(span, cost, self._keys(span, cost))

    def candidates(self, span: SpanRecord, cost: Cost) -> list[list[SpanKey]]:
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
