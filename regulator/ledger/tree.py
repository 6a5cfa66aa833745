"""Putting spans and log records in their traces."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from ..events import Event, Observation, QualityFeedback, Token, ToolCall, ToolResult
from ..stores import Transaction
from .lineage import Lineage
from .pairing import Pairing
from .records import BY_SILENCE, ENDED, NODES, OPEN, WAITING, Node, Trace

_MAX_HEARD = 256


class Arrival(Struct, gc=False):
    """An observation that is in the tree and is yet to be acted on."""

    place: int
    """In its batch."""
    seen: Observation
    node: Node
    trace: Trace
    new: bool
    events: Sequence[Event]
    renamed: Sequence[str] = ()
    """The dimensions in which the trace's earlier spans may now differ."""
    affected: Sequence[Node] = ()
    """Other spans that must be booked again."""


class Tree:
    def __init__(self, tx: Transaction, lineage: Lineage, ttl: int) -> None:
        self._tx, self._lineage, self._ttl = tx, lineage, ttl
        self._pairing = Pairing(tx, ttl)

    def add(self, place: int, seen: Observation, trace: Trace) -> Arrival:
        if trace.dormant is not None:
            self._wake(seen.trace_id, trace)
        key, source = seen.trace_id + seen.span_id, seen.source
        node = self._tx.get(NODES, key) or Node(seen.trace_id, seen.span_id)
        arrival = Arrival(place, seen, node, trace, node.state != ENDED, seen.events)
        if source == "log":
            self._tx.put(NODES, key, node, self._ttl)
            self._add_log(arrival)
        elif arrival.new:
            self._tx.put(NODES, key, node, self._ttl)
            node.state = OPEN if source == "open" else ENDED
            node.parent, node.start, node.end = seen.parent_id, seen.start, seen.end
            node.source, node.service, node.scope, node.cost = source, seen.service, seen.scope, seen.cost
            if events := seen.events:
                if seen.tool and type(result := events[0]) is ToolResult:
                    node.tool, node.tool_name, node.tool_failed = seen.tool, result.name, result.failed
                else:
                    node.asked = tuple([event.name for event in events if type(event) is ToolCall])
            if seen.names:
                node.names = node.names | seen.names if node.names else seen.names
                arrival.renamed = self._lineage.name(node, trace, seen.names)
            if not node.parent and source == "span":
                arrival.renamed = [*arrival.renamed, *self.end(node.trace, trace)]
            arrival.affected = self._pairing.place(node)
            if node.waiters and node.state == ENDED:
                arrival.affected = [*arrival.affected, *self._lineage.release(node)]
        return arrival

    def end(self, trace_id: str, trace: Trace) -> list[str]:
        """No more names are expected. Returns the dimensions in which spend was waiting for one."""
        trace.ended = True
        if not trace.waiting:
            return []
        trace.waiting = 0
        self._tx.delete(WAITING, trace_id, BY_SILENCE)
        return [name for name in trace.heirs if name not in trace.names or name in trace.doubts]

    def _wake(self, trace_id: str, trace: Trace) -> None:
        dormant, trace.dormant = trace.dormant, None
        if dormant:
            self._tx.prefetch((NODES, trace_id + span) for span, *_ in dormant)
            for span, parent, start, names in dormant:
                self.add(0, Observation(trace_id, span, parent, start, start, names), trace)

    def _add_log(self, arrival: Arrival) -> None:
        seen, node = arrival.seen, arrival.node
        known = node.names or {}
        if fresh := {name: value for name, value in (seen.names or {}).items() if name not in known}:
            node.names = known | fresh
            arrival.renamed = self._lineage.name(node, arrival.trace, fresh)
        hashes, heard = _hashes(seen), set(node.heard)
        arrival.events = [event for event, key in zip(seen.events, hashes, strict=True) if key not in heard]
        node.heard = tuple(dict.fromkeys((*node.heard, *hashes)))[-_MAX_HEARD:]
        node.logged_asks += tuple(event.name for event in arrival.events if type(event) is ToolCall)
        arrival.new = bool(arrival.events or fresh)
        if seen.cost:
            # A record's usage is a report of its own beneath the span, and is paired like any other.
            span = xxh3_64_hexdigest(msgspec.json.encode((seen.span_id, seen.cost.response_id or seen.end)))
            if self._tx.get(NODES, node.trace + span) is None:
                report = Node(node.trace, span, ENDED, node.span, seen.start, seen.end, None, "log")
                report.service, report.cost, arrival.new = seen.service, seen.cost, True
                self._tx.put(NODES, node.trace + span, report, self._ttl)
                arrival.affected = [*self._pairing.place(report), report]


def _hashes(seen: Observation) -> list[int]:
    """One for each event, telling apart equal events of one batch. Tokens come as a whole and share one."""
    counts: dict[str, int] = {}
    hashes: list[int] = []
    for event in seen.events:
        text = "tokens" if type(event) is Token else repr(event)
        count = counts[text] = counts.get(text, 0) + (type(event) is not Token)
        # One span can hold the records of many calls, and many equal scores.
        when = seen.end if seen.cost or type(event) is QualityFeedback else 0
        hashes.append(xxh3_64_intdigest(f"{count}:{when}:{text}".encode(errors="replace")))
    return hashes
