"""A batch of observations into the ledger, the budgets and the detectors."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from ..budgets.accounts import ACCOUNTS
from ..decisions import AnyDecision
from ..desk import MEMORY, Desk
from ..detectors import Origin
from ..events import (
    SECOND,
    SERVICE,
    SESSION,
    USER,
    Observation,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
)
from ..sessions.session import SESSIONS, STOPS
from ..stores import Table
from .adoption import adopt
from .books import Books
from .lineage import Lineage
from .pairing import index_keys
from .records import BY_SILENCE, INDEXES, NODES, TRACES, WAITING, Node
from .tree import Arrival, Tree

_MAX_DORMANT = 256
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


def take(desk: Desk, batch: Sequence[Observation]) -> list[Verdict]:
    intake = Intake(desk)
    verdicts = intake.take(batch)
    intake.save()
    return verdicts


def close_silent(desk: Desk, before: int) -> int:
    """End some traces whose root never came, so that their spend stops waiting. Returns how many."""
    intake = Intake(desk)
    silent = [trace_id for trace_id, heard in desk.tx.top(WAITING, BY_SILENCE, 0, 200) if heard <= before]
    for trace_id in silent:
        desk.tx.delete(WAITING, trace_id, BY_SILENCE)
        intake.close(trace_id)
    intake.save()
    return len(silent)


class Intake:
    def __init__(self, desk: Desk) -> None:
        tx, policy = desk.tx, desk.policy
        self._desk, self._tx = desk, tx
        self._lineage = lineage = Lineage(tx, policy.dimensions, policy.span_ttl)
        self._tree = Tree(tx, lineage, policy.span_ttl)
        self._books = Books(desk, lineage)

    def take(self, batch: Sequence[Observation]) -> list[Verdict]:
        """The whole batch is put in the tree first, so that a root in it names its children at once."""
        find_trace, add, now = self._lineage.trace, self._tree.add, self._desk.now
        live = {seen.trace_id for seen in batch if seen.cost or seen.events or seen.source != "span"}
        self._tx.prefetch(_records(batch, live))
        arrivals: list[Arrival] = []
        latest = now + _FAR_AHEAD
        for place, seen in enumerate(batch):
            awake = seen.trace_id in live
            if not (seen.trace_id and seen.span_id and 0 < seen.start <= seen.end < latest):
                seen = _mended(seen, now)
            trace = find_trace(seen.trace_id)
            if awake or (dormant := trace.dormant) is None or len(dormant) >= _MAX_DORMANT:
                arrivals.append(add(place, seen, trace))
            else:
                dormant.append((seen.span_id, seen.parent_id, seen.start, seen.names))
        if len(arrivals) > 1:
            # Exporters group spans by library, and the detectors need the order in which things happened.
            arrivals.sort(key=lambda arrival: arrival.seen.order)
        if self._tx.remote:
            self._tx.prefetch(self._owners(arrivals))
        # Old charges are corrected before new ones are made, or a cap could be passed in between.
        corrected = {each.place: self._correct(each) for each in arrivals if each.renamed or each.affected}
        verdicts = [NOTHING] * len(batch)
        for arrival in arrivals:
            verdicts[arrival.place] = self._act(arrival, corrected.get(arrival.place) or [])
        return verdicts

    def close(self, trace_id: str) -> None:
        dimensions = self._tree.end(trace_id, self._lineage.trace(trace_id))
        for node in self._lineage.heirs(trace_id, dimensions):
            self._books.rebook(node)

    def save(self) -> None:
        self._lineage.save()
        self._desk.save()

    def _correct(self, arrival: Arrival) -> list[AnyDecision]:
        trace, trace_id = arrival.trace, arrival.node.trace
        decisions: list[AnyDecision] = []
        others = [other for other in arrival.affected if other.enrolled]
        if arrival.renamed and trace.heirs:
            if SESSION in arrival.renamed and SESSION in trace.names:
                user = trace.names[USER][1] if USER in trace.names else ""
                decisions += adopt(self._desk, trace_id, trace.names[SESSION][1], user)
            others += self._lineage.heirs(trace_id, arrival.renamed)
        for other in others:
            decisions += self._books.rebook(other)
        return decisions

    def _act(self, arrival: Arrival, decisions: list[AnyDecision]) -> Verdict:
        node, source = arrival.node, arrival.seen.source
        logged = source == "log"
        if not arrival.new:
            return Verdict(None, node.log_decisions) if logged else Verdict(node.pico, node.decisions)
        cost = None if logged else node.cost
        booked = node.cost or node.tool or node.asked or node.logged_asks
        if booked or arrival.events:
            twins = self._books.twins(node) if node.twins else ()
            names = self._lineage.resolve(node, arrival.trace)
            if arrival.events or cost:
                decisions += self._show(arrival, twins, names)
            if booked:
                decisions += self._books.rebook(node, names)
            if cost:
                node.pico = _shown_cost(node, twins)
        if logged and arrival.affected:
            decisions += self._books.rebook(arrival.affected[-1])
        if decisions and source != "open":
            stored = tuple(map(self._desk.storable, decisions))
            if logged:
                node.log_decisions += stored
            else:
                node.decisions += stored
        return Verdict(node.pico if cost else None, decisions) if cost or decisions else NOTHING

    def _show(self, arrival: Arrival, twins: Sequence[Node], names: dict[str, str]) -> list[AnyDecision]:
        """Give the detectors what no other report of this call has given them."""
        seen, node, events = arrival.seen, arrival.node, arrival.events
        logged = seen.source == "log"
        known = node.told if logged else node.logged
        for twin in twins:
            known |= (twin.told | twin.logged) & (~0 if twin.trace == node.trace else ~_CALL)
        if known:
            events = [event for event in events if not _KINDS.get(type(event), 0) & known]
        cost = node.cost
        if cost and (logged or known & _CALL or cost.operation == "agent"):
            cost = None
        kinds = _CALL if cost else 0
        for event in events:
            kinds |= _KINDS.get(type(event), 0)
        if logged:
            node.logged |= kinds
        else:
            node.told |= kinds
        name = names.get(SESSION)
        if not (events or (cost and (name or all(twin.trace == node.trace for twin in twins)))):
            return []
        if arrival.trace.doubts.get(SESSION) == 0 and self._lineage.is_guess(node, SESSION):
            # Several sessions share the trace, and one must not be stopped for another's steps.
            return []
        desk = self._desk
        session = desk.session(name or node.trace, bool(name))
        desk.visit(session, names.get(USER, ""), seen.service, seen.start, seen.end)
        where = (node.trace, node.span if logged else node.cause, seen.start, seen.end)
        origin = Origin(
            session.id, session.user, seen.service, *where, session.named, cost, False, desk.now, node.parent
        )
        return desk.observe(session, origin, events)

    def _owners(self, arrivals: list[Arrival]) -> Iterator[tuple[Table[Any], str]]:
        """The sessions and accounts that these spans are likely to change."""
        policy = self._desk.policy
        for arrival in arrivals:
            node = arrival.node
            names = {SESSION: node.trace, SERVICE: node.service} | self._lineage.named(node, arrival.trace)
            yield SESSIONS, names[SESSION]
            if user := names.get(USER):
                yield MEMORY, user
            if arrival.renamed:
                yield from ((SESSIONS, node.trace), (STOPS, node.trace))
            for rule in policy.rules if node.cost or arrival.renamed else ():
                for key in (rule.key(names), node.trace if arrival.renamed and rule.per == SESSION else None):
                    if key:
                        yield ACCOUNTS, rule.place(key, node.start, self._desk.now).account


def _records(batch: Sequence[Observation], live: set[str]) -> Iterator[tuple[Table[Any], str]]:
    for trace_id in {seen.trace_id for seen in batch}:
        yield TRACES, trace_id
    for seen in batch if live else ():
        if seen.trace_id in live:
            yield NODES, seen.trace_id + seen.span_id
            if seen.parent_id:
                yield NODES, seen.trace_id + seen.parent_id
            if seen.cost:
                for key in index_keys(seen.cost, seen.trace_id, seen.parent_id):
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


def _shown_cost(node: Node, twins: Sequence[Node]) -> int | None:
    """One span of each call shows its cost, so that a sum over spans is right."""
    booked = node.booked
    for twin in twins:
        if twin.source == "span":
            if twin.pico is not None:
                return None
        elif twin.booked and twin.booked.entry:
            booked = twin.booked
    entry = booked and booked.entry
    return entry.pico if entry and entry.pico else None
