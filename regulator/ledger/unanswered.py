"""Dropping the estimate for a coding agent's unanswered request, if its call is reported after all."""

from msgspec.structs import replace

from ..events import SECOND
from ..stores.transaction import Transaction
from .records import CONVERSATIONS, Interval, SpanRecord
from .traces import Traces

_MAX_CALLS = 32
_TIMING_ERROR = SECOND


def drop_answered(tx: Transaction, traces: Traces, span: SpanRecord) -> list[SpanRecord]:
    """Note a request or a call, whichever comes first. Returns any earlier request that loses its cost."""
    known, key = tx[CONVERSATIONS][span.conversation], (span.trace, span.id)
    if span.over_by > span.end:
        request = Interval(key, span.end, span.over_by)
        if any(_answers(call, request) for call in known.calls):
            span.cost = None
        else:
            known.requests = [*known.requests[1 - _MAX_CALLS :], request]
        return []

    call = Interval(key, span.start, span.end)
    known.calls = sorted([*known.calls, call], key=lambda each: each.end)
    if len(known.calls) > _MAX_CALLS:
        # The oldest stands for all before it, so a very late request is taken to have been answered.
        known.calls[:2] = [replace(known.calls[1], start=0)]
    dropped: list[SpanRecord] = []
    for request in [each for each in known.requests if _answers(call, each)]:
        known.requests.remove(request)
        if report := traces.find_anywhere(request.key):
            report.cost = None
            dropped.append(report)
        else:
            span.duplicates += (request.key,)  # It has expired, so its estimate stays as the call's charge.
    return dropped


def _answers(call: Interval, request: Interval) -> bool:
    """A call outlasts the next request only where two programs have resumed one conversation."""
    return request.start <= call.end and (call.end <= request.end or call.start < request.end - _TIMING_ERROR)
