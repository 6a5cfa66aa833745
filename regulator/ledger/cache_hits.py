"""Telling a reply from a framework's cache by the call that first gave it, whichever is reported first.

The two are not paired as duplicates, since they may well belong to different sessions and users.
"""

from msgspec.structs import replace

from ..events import Cost
from ..stores.transaction import Transaction
from .index_keys import model_key, reply_key
from .records import CACHED_REPLIES, MAX_MENTIONS, MODEL_IDS, SpanRecord
from .traces import Traces


def find_cache_hits(tx: Transaction, traces: Traces, span: SpanRecord, cost: Cost) -> list[SpanRecord]:
    """Mark as cached the reports that this one proves to be hits, perhaps itself. Returns the others.

    A hit repeats the response id of a known call, from a model that gives its calls different ids.
    """
    if not (key := reply_key(span, cost)):
        return []
    reply, ids = tx[CACHED_REPLIES][key], tx[MODEL_IDS][model_key(span, cost)]
    ids.first = ids.first or cost.response_id
    ids.vary |= cost.response_id != ids.first
    if cost.repeats == "cacheable":
        reply.was_called = True
    else:
        reply.waiting = (*reply.waiting, (span.trace, span.id))[-MAX_MENTIONS:]
    if reply.was_called:
        ids.waiting, reply.waiting = ids.waiting + reply.waiting, ()
    if not ids.vary:
        ids.waiting = ids.waiting[-MAX_MENTIONS:]
        return []
    hits, ids.waiting = [hit for hit in map(traces.find_anywhere, ids.waiting) if hit], ()
    for hit in hits:
        hit.cost = hit.cost and replace(hit.cost, repeats="cached")
    return [hit for hit in hits if hit is not span]
