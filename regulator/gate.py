"""`check` and `settle`: the two ends of a guarded call."""

from collections.abc import Sequence

from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from .admission import Admission, CallRequest, UnknownReservationError
from .budgets.reservations import RESERVATIONS, Plan, Reservation, free
from .budgets.spending import with_quality
from .conduct import Origin
from .decisions import AnyDecision, BudgetAlert, GuardrailBlock, strictest
from .desk import Desk
from .events import SERVICE, SESSION, USER, Cost, Event, Observation, Usage
from .ledger.intake import Intake
from .ledger.records import NODES, Node
from .sessions.report import standing
from .sessions.session import Session


def check(desk: Desk, request: CallRequest, name: str) -> Admission:
    """Reserve under every budget that applies, or under none. `name` is 32 fresh hex digits."""
    names, session, plan = _plan(desk, request, name)
    trace_id, now = request.trace_id or name, desk.now
    desk.visit(session, names.get(USER, ""), request.service, now, now)
    if request.turn:
        where = (trace_id, request.span_id, now, now)
        origin = Origin(session.id, session.user, request.service, *where, session.named, asking=True)
        desk.observe(session, origin, (request.turn,))
    decisions = desk.policy.watcher.standing(session.conduct, now)
    if not request.turn:
        # A block covers one text, which this request does not hold.
        decisions = [decision for decision in decisions if not isinstance(decision, GuardrailBlock)]
    refused = any(decision.stops for decision in decisions)

    def placed(decision: AnyDecision) -> AnyDecision:
        decision = with_quality(desk, session, decision)
        return replace(
            decision, session=session.id, trace_id=request.trace_id, span_id=request.span_id, time=now
        )

    if not refused:
        for decision in plan.news(session):
            desk.announce(session, placed(decision))
        decisions += [placed(decision) for _, decision in plan.found]
        refused = plan.refused
    if not refused:
        reservation = _reservation(request, names, name, plan.model, plan.usage, now)
        reservation.holds = plan.hold(name)
        desk.tx.put(RESERVATIONS, name, reservation, desk.policy.reservation_ttl)
        decisions += [found for found in standing(desk, session) if isinstance(found, BudgetAlert)]
    desk.save()
    decision = strictest(decisions, session.id)
    if refused:
        return Admission(decision, None, request.model)
    if plan.truncated:
        return Admission(decision, name, plan.model, plan.usage.input_tokens, plan.usage.output_tokens)
    return Admission(decision, name, plan.model)


def would_exceed(desk: Desk, request: CallRequest, name: str) -> AnyDecision:
    _, session, plan = _plan(desk, request, name)
    stops = [found for found in desk.policy.watcher.standing(session.conduct, desk.now) if found.stops]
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
    reservation = _reservation(request, _given(desk, request), name, request.model, usage, start)
    return _book(desk, name, reservation, cost, events, end)


def _book(
    desk: Desk, name: str, reservation: Reservation, cost: Cost, events: Sequence[Event], end: int
) -> AnyDecision:
    """A settlement is one more report of the call, beneath the span that was current."""
    cost = replace(
        cost,
        model=cost.model or reservation.model,
        request_model=cost.request_model or reservation.model,
        provider=cost.provider or reservation.provider,
        firsthand=True,
        guess=None if cost.metered else cost.guess or (None if cost.error else reservation.usage),
    )
    ids = (reservation.trace_id, name[16:], reservation.span_id)
    times = (reservation.time, max(end, reservation.time))
    seen = Observation(
        *ids, *times, reservation.names, "settlement", False, reservation.service, "", cost, "", events
    )
    intake = Intake(desk)
    intake.take([seen])
    intake.save()
    node = desk.tx.get(NODES, seen.trace_id + seen.span_id)
    home = node.booked.session if node and node.booked else reservation.names.get(SESSION, seen.trace_id)
    return strictest(standing(desk, desk.session(home)), home)


def release(desk: Desk, name: str) -> None:
    if (reservation := desk.tx.get(RESERVATIONS, name)) and reservation.holds:
        free(desk, name, reservation)


def _plan(desk: Desk, request: CallRequest, name: str) -> tuple[dict[str, str], Session, Plan]:
    names = _given(desk, request)
    if request.trace_id:
        caller = Node(request.trace_id, "", parent=request.span_id, names=names)
        names = Intake(desk).lineage.resolve(caller, settle=False)
    session = desk.session(names.get(SESSION) or request.trace_id or name, SESSION in names)
    if session.user and USER not in names:
        names[USER] = session.user
    service = {SERVICE: request.service} if request.service else {}
    return names, session, Plan(desk, request, {SESSION: session.id} | service | names)


def _given(desk: Desk, request: CallRequest) -> dict[str, str]:
    attributes, identity = request.attributes, desk.policy.config.identity
    session, user = (
        next(filter(None, map(attributes.get, keys)), "") for keys in (identity.session, identity.user)
    )
    given = attributes | {SESSION: request.session or session, USER: request.user or user}
    return {key: given[key] for key in desk.policy.dimensions if given.get(key)}


def _reservation(
    request: CallRequest, names: dict[str, str], name: str, model: str, usage: Usage, time: int
) -> Reservation:
    ids = (request.trace_id or name, request.span_id)
    return Reservation(names, request.service, model, request.provider, usage, *ids, time, [])
