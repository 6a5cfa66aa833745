"""Telling a reply from a framework's cache by the call that first gave it, whichever is reported first.

The two are not paired as duplicates, since they may well belong to different sessions and users.
"""

from msgspec.structs import replace

from ..events import Cost
from ..stores.transaction import Transaction
from .index_keys import reply_key
from .records import CACHED_REPLIES, MAX_MENTIONS, SpanRecord
from .traces import Traces


def find_cache_hits(tx: Transaction, traces: Traces, span: SpanRecord, cost: Cost) -> list[SpanRecord]:
    """Mark a report as cached if its call is known, or else those that waited for it. Returns the latter."""
    if not (key := reply_key(span, cost)):
        return []
    reply = tx[CACHED_REPLIES][key]
    if cost.repeats != "maybe cached":
        hits = [hit for hit in map(traces.find_anywhere, reply.waiting) if hit]
        reply.was_called, reply.waiting = True, ()
        for hit in hits:
            hit.cost = hit.cost and replace(hit.cost, repeats="cached")
        return hits
    if reply.was_called:
        span.cost = replace(cost, repeats="cached")
    else:
        reply.waiting = (*reply.waiting, (span.trace, span.id))[-MAX_MENTIONS:]
    return []
