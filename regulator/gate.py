"""`check` and `settle`: the two ends of a guarded call."""

from collections.abc import Sequence

from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from .admission import Admission, CallRequest, UnknownReservationError
from .budgets.reservations import RESERVATIONS, Plan, Reservation, free
from .budgets.rule import UNATTRIBUTED
from .budgets.spending import with_quality
from .decisions import AnyDecision, BudgetAlert, GuardrailBlock, strictest
from .desk import Desk
from .detectors import Origin
from .events import SERVICE, SESSION, USER, Cost, Event, Observation, Usage
from .ledger.intake import take
from .ledger.lineage import Lineage
from .ledger.pairing import expect_settlement
from .ledger.records import NODES, TRACES, Node
from .sessions.report import standing
from .sessions.session import Session


def check(desk: Desk, request: CallRequest, name: str) -> Admission:
    """Reserve under every budget that applies, or under none. `name` is 32 fresh hex digits."""
    now = desk.now
    _name_trace(desk, request, name)
    session, reservation, plan = _plan(desk, request, name)
    desk.visit(session, reservation.names.get(USER, ""), request.service, now, now)
    if request.turn:
        where = (reservation.trace_id, request.span_id, now, now)
        origin = Origin(session.id, session.user, request.service, *where, session.named, asking=True)
        desk.observe(session, origin, (request.turn,))
    decisions = _held(desk, session, request)

    def placed(decision: AnyDecision) -> AnyDecision:
        decision = with_quality(desk, session, decision)
        return replace(
            decision, session=session.id, trace_id=request.trace_id, span_id=request.span_id, time=now
        )

    if not any(decision.stops for decision in decisions):
        for decision in plan.news(session):
            desk.announce(session, placed(decision))
        decisions += [placed(decision) for _, decision in plan.found]
    if any(decision.stops for decision in decisions):
        desk.save()
        return Admission(strictest(decisions), None, request.model)
    reservation.holds = plan.hold(name)
    desk.tx.put(RESERVATIONS, name, reservation, desk.policy.reservation_ttl)
    if request.trace_id and request.span_id:
        expect_settlement(desk.tx, request.trace_id, request.span_id, desk.policy.span_ttl)
    decisions += [found for found in standing(desk, session) if isinstance(found, BudgetAlert)]
    desk.save()
    sizes = (plan.usage.input_tokens, plan.usage.output_tokens) if plan.truncated else ()
    return Admission(strictest(decisions, session.id), name, plan.model, *sizes)


def would_exceed(desk: Desk, request: CallRequest, name: str) -> AnyDecision:
    session, _, plan = _plan(desk, request, name)
    stops = [found for found in _held(desk, session, request) if found.stops]
    return strictest(stops + [replace(found, session=session.id) for _, found in plan.found], session.id)


def settle(desk: Desk, name: str, cost: Cost, events: Sequence[Event]) -> AnyDecision:
    reservation = desk.tx.get(RESERVATIONS, name)
    if reservation is None:
        raise UnknownReservationError(name)
    free(desk, name, reservation)
    return _book(desk, name, reservation, cost, events, desk.now)


def charge(
    desk: Desk, call: str, request: CallRequest, cost: Cost, events: Sequence[Event], start: int, end: int
) -> AnyDecision:
    name = xxh3_128_hexdigest(call.encode(errors="replace"))
    usage = Usage(request.input_tokens, request.max_output_tokens or desk.policy.assumed.output_tokens)
    ids = (request.trace_id or name, request.span_id)
    reservation = Reservation(
        _given(desk, request), request.service, request.model, request.provider, usage, *ids, start
    )
    return _book(desk, name, reservation, cost, events, end)


def release(desk: Desk, name: str) -> None:
    if (reservation := desk.tx.get(RESERVATIONS, name)) and reservation.holds:
        free(desk, name, reservation)


def _book(
    desk: Desk, name: str, held: Reservation, cost: Cost, events: Sequence[Event], end: int
) -> AnyDecision:
    """A settlement is one more report of the call, beneath the span that was current."""
    cost = replace(
        cost,
        model=cost.model or held.model,
        request_model=cost.request_model or held.model,
        provider=cost.provider or held.provider,
        firsthand=True,
        guess=None if cost.metered else cost.guess or (None if cost.error else held.usage),
    )
    where = (held.trace_id, name[16:], held.span_id, held.time, max(end, held.time))
    take(
        desk, [Observation(*where, held.names, "settlement", service=held.service, cost=cost, events=events)]
    )
    node = desk.tx.get(NODES, held.trace_id + name[16:])
    home = node.booked.session if node and node.booked else held.names.get(SESSION, held.trace_id)
    return strictest(standing(desk, desk.session(home)), home)


def _held(desk: Desk, session: Session, request: CallRequest) -> list[AnyDecision]:
    """What the detectors hold against a session. A block covers one text, so it needs that text."""
    found = desk.policy.detectors.active(session.conduct, desk.now, request.user or session.user)
    return [decision for decision in found if request.turn or not isinstance(decision, GuardrailBlock)]


def _name_trace(desk: Desk, request: CallRequest, name: str) -> None:
    """What a trace has spent with no name must count before the check, if the check is first to name it."""
    if request.trace_id and (trace := desk.tx.get(TRACES, request.trace_id)) and trace.heirs:
        names = {key: value for key, value in _given(desk, request).items() if key not in trace.names}
        if names:
            take(
                desk,
                [
                    Observation(
                        request.trace_id, name[:16], request.span_id, desk.now, desk.now, names, "open"
                    )
                ],
            )


def _plan(desk: Desk, request: CallRequest, name: str) -> tuple[Session, Reservation, Plan]:
    """What the request leaves out is taken from its trace, then from its session's earlier calls."""
    names, policy, trace_id = _given(desk, request), desk.policy, request.trace_id or name
    if request.trace_id:
        lineage = Lineage(desk.tx, policy.dimensions, policy.span_ttl)
        names = lineage.named(
            Node(trace_id, "", parent=request.span_id, names=names), lineage.trace(trace_id)
        )
    session = desk.session(names.get(SESSION) or trace_id, SESSION in names)
    earlier = {
        rule.per: key
        for rule in policy.rules
        if rule.per in policy.config.attributes
        for key in session.accounts.get(rule.name, ())
        if key != UNATTRIBUTED
    }
    names = earlier | ({USER: session.user} if session.user else {}) | names
    service = request.service or session.service
    plan = Plan(desk, request, {SESSION: session.id, SERVICE: service or UNATTRIBUTED} | names)
    ids = (trace_id, request.span_id)
    return (
        session,
        Reservation(names, service, plan.model, request.provider, plan.usage, *ids, desk.now),
        plan,
    )


def _given(desk: Desk, request: CallRequest) -> dict[str, str]:
    attributes, identity = request.attributes, desk.policy.config.identity
    session, user = (
        next(filter(None, map(attributes.get, keys)), "") for keys in (identity.session, identity.user)
    )
    return desk.policy.names(attributes, request.session or session, request.user or user)
