"""A batch of observations into the ledger, the budgets and the detectors."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh3_128_hexdigest

from ..budgets.accounts import ACCOUNTS
from ..conduct import Conduct, Origin
from ..decisions import AnyDecision
from ..desk import Desk
from ..events import (
    SECOND,
    SERVICE,
    SESSION,
    USER,
    Event,
    Observation,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
)
from ..sessions.session import BY_STOP, DECISIONS, SESSIONS, STOPS
from ..stores import Table
from .books import Books
from .lineage import Lineage
from .pairing import Pairing, index_keys
from .records import BY_SILENCE, ENDED, INDEXES, NODES, OPEN, TRACES, WAITING, Node, Trace

_MAX_DORMANT = 256
_MAX_HEARD = 256
_FAR_AHEAD = 400 * 86400 * SECOND
_KINDS: dict[type, int] = {TurnStart: 1, ToolCall: 2, ToolResult: 4, Token: 8, TurnComplete: 16}
"""The events that a span, its log records and its twin may each repeat."""
_CALL = 32


class Verdict(Struct, frozen=True, gc=False):
    """What to add to one span."""

    pico: int | None = None
    """Its cost, unless it is unknown or another span of the same call shows it."""
    decisions: Sequence[AnyDecision] = ()


NOTHING = Verdict()


class _Arrival(Struct, gc=False):
    """An observation that has been put in the tree and is yet to be acted on."""

    seen: Observation
    node: Node
    events: Sequence[Event]
    renamed: list[str]
    """The dimensions in which the trace's earlier spans may now differ."""
    affected: list[Node]
    new: bool


class Intake:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._tx, self._ttl = desk, desk.tx, desk.policy.span_ttl
        self.lineage = Lineage(desk.tx, desk.policy.dimensions, self._ttl)
        self._pairing = Pairing(desk.tx, self._ttl)
        self._books = Books(desk, self.lineage)

    def take(self, batch: Sequence[Observation]) -> list[Verdict]:
        """The whole batch is put in the tree first, so that a root in it names its children at once."""
        lineage, verdicts = self.lineage, [NOTHING] * len(batch)
        live = {seen.trace_id for seen in batch if seen.cost or seen.events or seen.source != "span"}
        self._tx.prefetch(_records(batch, live))
        arrivals: list[tuple[int, _Arrival]] = []
        for place, seen in enumerate(batch):
            if not (
                seen.trace_id and seen.span_id and 0 < seen.start <= seen.end < self._desk.now + _FAR_AHEAD
            ):
                seen = _mended(seen, self._desk.now)
            trace = lineage.trace(seen.trace_id)
            if (dormant := trace.dormant) is not None:
                if (
                    len(dormant) < _MAX_DORMANT
                    and seen.trace_id not in live
                    and not (seen.cost or seen.events)
                ):
                    dormant.append((seen.span_id, seen.parent_id, seen.start, seen.local_root, seen.names))
                    continue
                self._wake(seen.trace_id, trace)
            arrivals.append((place, self._place(seen, trace)))
        if len(arrivals) > 1:
            # Exporters group spans by library, and the detectors need the order in which things happened.
            arrivals.sort(key=lambda pair: pair[1].seen.order)
        if self._tx.remote:
            self._tx.prefetch(self._owners([arrival.node for _, arrival in arrivals]))
        moved = {place: self._rename(arrival) for place, arrival in arrivals if arrival.renamed}
        for place, arrival in arrivals:
            verdicts[place] = self._act(arrival, moved.get(place) or [])
        return verdicts

    def close_silent(self, before: int) -> int:
        """End the traces whose root never came, so that their calls count as unattributed."""
        silent = [
            trace_id for trace_id, heard in self._tx.top(WAITING, BY_SILENCE, 0, 200) if heard <= before
        ]
        for trace_id in silent:
            self._tx.delete(WAITING, trace_id, BY_SILENCE)
            self._rebook_heirs(trace_id, self._end(trace_id, self.lineage.trace(trace_id)))
        return len(silent)

    def save(self) -> None:
        self.lineage.save()
        self._desk.save()

    def _wake(self, trace_id: str, trace: Trace) -> None:
        dormant, trace.dormant = trace.dormant or [], None
        self._tx.prefetch((NODES, trace_id + span) for span, *_ in dormant)
        for span, parent, start, root, names in dormant:
            self._place(Observation(trace_id, span, parent, start, start, names, local_root=root), trace)

    def _place(self, seen: Observation, trace: Trace) -> _Arrival:
        key = seen.trace_id + seen.span_id
        node = self._tx.get(NODES, key) or Node(seen.trace_id, seen.span_id)
        arrival = _Arrival(seen, node, seen.events, [], [], node.state != ENDED)
        if seen.source == "log":
            self._place_log(arrival, trace)
        elif not arrival.new:
            return arrival
        else:
            node.state = OPEN if seen.source == "open" else ENDED
            node.parent, node.start, node.end = seen.parent_id, seen.start, seen.end
            node.source, node.service, node.cost = seen.source, seen.service, seen.cost
            if seen.cost or seen.events:
                _describe(node, seen)
            if seen.names:
                node.names = node.names | seen.names if node.names else seen.names
                arrival.renamed = self.lineage.name(node, trace, seen.names)
            if seen.local_root and node.state == ENDED:
                arrival.renamed += self._end(seen.trace_id, trace)
        self._tx.put(NODES, key, node, self._ttl)
        if seen.source != "log":
            arrival.affected = self._pairing.place(node)
            if node.waiters and node.state == ENDED:
                arrival.affected += self._nodes(node.trace, self.lineage.release(node))
        return arrival

    def _place_log(self, arrival: _Arrival, trace: Trace) -> None:
        seen, node = arrival.seen, arrival.node
        if fresh := {
            name: value for name, value in (seen.names or {}).items() if name not in (node.names or ())
        }:
            node.names = (node.names or {}) | fresh
            arrival.renamed = self.lineage.name(node, trace, fresh)
        hashes = _hashes(seen)
        arrival.events = [
            event for event, key in zip(seen.events, hashes, strict=True) if key not in node.heard
        ]
        node.heard = (*node.heard, *(key for key in dict.fromkeys(hashes) if key not in node.heard))[
            -_MAX_HEARD:
        ]
        node.logged_asks += tuple(event.name for event in arrival.events if type(event) is ToolCall)
        arrival.new = bool(arrival.events or fresh)
        if seen.cost:
            # A record's usage is a report of its own beneath the span, and is paired like any other.
            span = xxh3_64_hexdigest(msgspec.json.encode((seen.span_id, seen.cost.response_id or seen.end)))
            if self._tx.get(NODES, node.trace + span) is None:
                report = Node(
                    node.trace, span, ENDED, node.span, seen.start, seen.end, None, "log", seen.service
                )
                report.cost, arrival.new = seen.cost, True
                self._tx.put(NODES, node.trace + node.span, node, self._ttl)
                self._tx.put(NODES, node.trace + span, report, self._ttl)
                arrival.affected = [report, *self._pairing.place(report)]

    def _end(self, trace_id: str, trace: Trace) -> list[str]:
        trace.ended = True
        if not trace.waiting:
            return []
        trace.waiting = False
        self._tx.delete(WAITING, trace_id, BY_SILENCE)
        return [dimension for dimension in trace.heirs if dimension not in trace.names]

    def _nodes(self, trace_id: str, spans: Sequence[str]) -> list[Node]:
        self._tx.prefetch((NODES, trace_id + span) for span in spans)
        return [node for span in spans if (node := self._tx.get(NODES, trace_id + span))]

    def _rebook_heirs(self, trace_id: str, dimensions: list[str]) -> list[AnyDecision]:
        spans = dict.fromkeys(span for name in dimensions for span in self.lineage.heirs(trace_id, name))
        return [
            decision for node in self._nodes(trace_id, list(spans)) for decision in self._books.rebook(node)
        ]

    def _rename(self, arrival: _Arrival) -> list[AnyDecision]:
        node = arrival.node
        trace = self.lineage.trace(node.trace)
        if not trace.heirs:
            return []
        adopted = (
            self._adopt(node.trace, trace) if SESSION in arrival.renamed and SESSION in trace.names else []
        )
        return adopted + self._rebook_heirs(node.trace, arrival.renamed)

    def _adopt(self, trace_id: str, trace: Trace) -> list[AnyDecision]:
        """Hand what the detectors made of a trace to the session that it has now named."""
        desk, tx = self._desk, self._tx
        if trace.names[SESSION][1] == trace_id:
            desk.session(trace_id).named = True
            return []
        stand_in = desk.session(trace_id, named=False)
        if stand_in.named or not stand_in.updated:
            return []
        session = desk.session(trace.names[SESSION][1])
        user = trace.names[USER][1] if USER in trace.names else stand_in.user or session.user
        desk.visit(session, user, stand_in.service, stand_in.started, stand_in.updated)
        for decision in DECISIONS.read(tx, trace_id, stand_in.decisions):
            desk.record(session, replace(decision, session=session.id))
        DECISIONS.clear(tx, trace_id, stand_in.decisions)
        if tx.get(STOPS, trace_id):
            tx.delete(STOPS, trace_id, BY_STOP)
        session.raised += [mark for mark in stand_in.raised if mark not in session.raised]
        session.has_replies |= stand_in.has_replies
        conduct, stand_in.conduct = stand_in.conduct, Conduct()
        decisions = desk.policy.watcher.adopt(tx, session.conduct, conduct, session.id, user)
        desk.count_tools(stand_in, conduct.quoted)
        desk.count_tools(session, session.conduct.quoted)
        for decision in decisions:
            desk.announce(session, decision)
        return decisions

    def _act(self, arrival: _Arrival, decisions: list[AnyDecision]) -> Verdict:
        node, logged = arrival.node, arrival.seen.source == "log"
        if arrival.new:
            twins = self._books.twins(node) if node.twins else []
            if arrival.events or (node.cost and not logged):
                decisions += self._show(arrival, twins)
            if node.cost or node.tool or node.asked or node.logged_asks:
                decisions += self._books.rebook(node)
                if node.cost and not logged:
                    node.pico = _shown_cost(node, twins)
            for other in arrival.affected:
                decisions += self._books.rebook(other)
            if decisions:
                stored = tuple(map(self._desk.storable, decisions))
                if logged:
                    node.log_decisions += stored
                else:
                    node.decisions += stored
        if logged:
            return Verdict(None, decisions if arrival.new else node.log_decisions)
        return (
            Verdict(node.pico, decisions or node.decisions)
            if node.pico is not None or node.decisions
            else NOTHING
        )

    def _show(self, arrival: _Arrival, twins: list[Node]) -> list[AnyDecision]:
        """Give the detectors what no other report of this call has given them."""
        seen, node, events = arrival.seen, arrival.node, arrival.events
        logged = seen.source == "log"
        known = node.told if logged else node.logged
        for twin in twins:
            known |= (twin.told | twin.logged) & (~0 if twin.trace == node.trace else ~_CALL)
        if known:
            events = [event for event in events if not _KINDS.get(type(event), 0) & known]
        cost = (
            None if logged or known & _CALL or (node.cost and node.cost.operation == "agent") else node.cost
        )
        kinds = _CALL if cost else 0
        for event in events:
            kinds |= _KINDS.get(type(event), 0)
        if logged:
            node.logged |= kinds
        else:
            node.told |= kinds
        if not (events or cost):
            return []
        if not node.enrolled:
            self.lineage.enrol(node)
        names = self.lineage.resolve(node, settle=False)
        name, user = names.get(SESSION), names.get(USER, "")
        if not name and not events and any(twin.trace != node.trace for twin in twins):
            return []
        session = self._desk.session(name or node.trace, bool(name))
        self._desk.visit(session, user, seen.service, seen.start, seen.end)
        span = node.span if seen.source in ("span", "log") else node.parent or node.span
        where = (node.trace, span, seen.start, seen.end)
        origin = Origin(
            session.id, session.user, seen.service, *where, session.named, cost, False, self._desk.now
        )
        return self._desk.observe(session, origin, events)

    def _owners(self, nodes: list[Node]) -> Iterator[tuple[Table[Any], str]]:
        """The sessions and accounts that these spans are likely to change."""
        policy = self._desk.policy
        for node in nodes:
            names = {SESSION: node.trace, SERVICE: node.service} | self.lineage.resolve(node, settle=False)
            yield from ((SESSIONS, names[SESSION]), (SESSIONS, node.trace), (STOPS, node.trace))
            yield from policy.watcher.prefetch(names.get(USER, ""))
            for rule in policy.rules:
                for key in (rule.key(names), node.trace if rule.per == SESSION else None):
                    if key:
                        yield ACCOUNTS, rule.place(key, node.start, self._desk.now).account


def _records(batch: Sequence[Observation], live: set[str]) -> Iterator[tuple[Table[Any], str]]:
    for seen in batch:
        yield TRACES, seen.trace_id
        if seen.trace_id in live:
            yield NODES, seen.trace_id + seen.span_id
            if seen.parent_id:
                yield NODES, seen.trace_id + seen.parent_id
            if seen.cost:
                for key in index_keys(seen.cost):
                    yield INDEXES, key


def _mended(seen: Observation, now: int) -> Observation:
    """Give ids and times to a span that lacks them. Its ids come from its content, so a resend is known."""
    trace_id, span_id = seen.trace_id, seen.span_id
    if not (trace_id and span_id):
        digest = xxh3_128_hexdigest(repr(seen).encode(errors="replace"))
        trace_id, span_id = trace_id or digest, span_id or digest[:16]
    start, end = (time if 0 < time < now + _FAR_AHEAD else 0 for time in (seen.start, seen.end))
    start = start or end or now
    return replace(seen, trace_id=trace_id, span_id=span_id, start=start, end=max(start, end))


def _describe(node: Node, seen: Observation) -> None:
    node.scope, events = seen.scope, seen.events
    if seen.tool and events and type(result := events[0]) is ToolResult:
        node.tool, node.tool_name, node.tool_failed = seen.tool, result.name, result.failed
    elif events:
        node.asked = tuple([event.name for event in events if type(event) is ToolCall])


def _hashes(seen: Observation) -> list[int]:
    """One for each event, telling apart equal events of one batch. Tokens come as a whole and share one."""
    counts: dict[str, int] = {}
    hashes: list[int] = []
    for event in seen.events:
        text = "tokens" if type(event) is Token else repr(event)
        count = counts[text] = counts.get(text, 0) + (type(event) is not Token)
        # One span can hold the records of many calls, and many equal scores.
        when = seen.end if seen.cost or type(event) not in _KINDS else 0
        hashes.append(xxh3_64_intdigest(f"{count}:{when}:{text}".encode(errors="replace")))
    return hashes


def _shown_cost(node: Node, twins: list[Node]) -> int | None:
    """One span of each call shows its cost, so that a sum over spans is right."""
    if any(twin.pico is not None and twin.source == "span" for twin in twins):
        return None
    for report in (node, *(twin for twin in twins if twin.source != "span")):
        if report.booked and (entry := report.booked.entry):
            return None if entry.unpriced or entry.unmetered or not entry.pico else entry.pico
    return None
