"""What a caller reports or asks with no span: an event, and the two ends of a guarded call."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from .admission import RETRIEVED, Admission, CallRequest, UnknownReservationError, name_of_call
from .budgets import served_models
from .budgets.call_claims import CallClaims
from .budgets.call_plan import CallPlan
from .budgets.reservations import RESERVATIONS, Reservation, release_holds
from .budgets.wait_order import end_wait
from .decisions import (
    AnyDecision,
    BudgetAlert,
    CircuitBreak,
    Continue,
    GuardrailBlock,
    LoopWarn,
    ProceduralWarning,
    strictest,
)
from .detectors import Origin, message_hash, note_failed_attempt
from .events import SECOND, Cost, Event, Observation, ToolCall, ToolResult, Usage
from .ids import bounded
from .ledger import span_records
from .owner_keys import ASSUMED_KEYS, FALLBACK_SESSION, SESSION, UNATTRIBUTED, USER, first_given, resolved
from .pipeline import Pipeline
from .policy import Policy
from .sessions.session import Session
from .sessions.stopped import set_break

PlannedCall = tuple[Session, Reservation, CallPlan]

EVENT_BYTES: Final = 4000
"""What a call with no span is taken to hold of text."""


def record_event(pipeline: Pipeline, where: Observation, event: Event, *, traced: bool) -> AnyDecision:
    """`where` holds the names, the time, fresh ids and, if `traced`, the span that the event is about."""
    names = where.names or {}
    session = pipeline.sessions.visit(
        names[SESSION], True, names.get(USER, ""), where.service, where.start, where.end
    )
    if isinstance(event, Cost):
        # A session's user need be given only once.
        _ingest(
            pipeline,
            replace(where, cost=event, names={USER: session.user} | names if session.user else names),
        )
    else:
        ids = (where.trace_id if traced else "", where.parent_id, where.start, where.end)
        pipeline.observe(
            session, Origin(session.id, session.user, where.service, *ids, now=pipeline.now), (event,)
        )
        if isinstance(event, ToolCall | ToolResult) and event.name:
            pipeline.count_tool(session, event, where.start)
    return strictest(pipeline.active(session), session.id)


def check(pipeline: Pipeline, request: CallRequest, name: str) -> Admission:
    """Reserve under every budget that applies, or under none. `name` is 32 random hex digits."""
    # What a trace has spent with no name must count before the check, if the check is first to name it.
    if names := names_new_to_trace(pipeline, request):
        now = pipeline.now
        _ingest(pipeline, Observation(request.trace_id, name[:16], request.span_id, now, now, names, "open"))
    planned = plan_call(pipeline, request, name)
    # A check that is sent again replaces its own holds, so they must not stand in its way.
    plan = planned[2]
    if (plan.decisions or plan.wait_for or plan.limits[1]) and pipeline.tx[RESERVATIONS][name].accounts:
        release(pipeline, name)
        planned = plan_call(pipeline, request, name)
    return admit(pipeline, request, name, planned)


def names_new_to_trace(pipeline: Pipeline, request: CallRequest) -> dict[str, str]:
    return pipeline.ledger.unnamed(request.trace_id, _given(pipeline, request)) if request.trace_id else {}


def note_check(pipeline: Pipeline, request: CallRequest, session: Session, reservation: Reservation) -> None:
    """Tell the session, the detectors and the ledger of a call that is about to be made."""
    now = pipeline.now
    named, only_checked = SESSION in resolved(reservation.names), session.only_checked or not session.updated
    pipeline.sessions.visit(session.id, named, reservation.names.get(USER, ""), request.service, now, now)
    session.only_checked = only_checked and not named
    if request.turn:
        ids = (reservation.trace_id, request.span_id, now, now)
        origin = Origin(
            session.id, session.user, request.service, *ids, SESSION in reservation.names, asking=True
        )
        pipeline.observe(session, origin, (request.turn,))
    if request.trace_id and request.span_id:
        pipeline.ledger.expect_settlement(request.trace_id)
        if named and SESSION not in reservation.names:
            pipeline.ledger.expect_session(request.trace_id)


def lapses(pipeline: Pipeline) -> int:
    """When a hold that is made now ends, if its call is never settled."""
    return pipeline.now + int(pipeline.policy.config.retention.reservations * SECOND)


def admit(pipeline: Pipeline, request: CallRequest, name: str, planned: PlannedCall) -> Admission:
    """Refuse a planned call, have it wait, or reserve it."""
    (session, reservation, plan), now = planned, pipeline.now
    # A call that waits asks many times, so the detectors hear of it only if its message may end a break.
    if not plan.wait_for or any(decision.stops for decision in _held_against(pipeline, session, request)):
        note_check(pipeline, request, session, reservation)
    decisions, identity = _held_against(pipeline, session, request), pipeline.policy.config.identity
    if not any(decision.stops for decision in decisions):
        if plan.wait_for:
            plan.note_wait()
            caps = plan.caps(identity, reserved=False)
            return Admission(
                Continue(session=session.id), None, request.model, caps=caps, wait_for=plan.wait_for
            )
        cause = (session, request.trace_id, request.span_id, now)
        for decision in plan.announce(session.budgets):
            pipeline.announce(session, pipeline.placed(decision, *cause))
        decisions += [pipeline.placed(decision, *cause) for decision in plan.decisions]
    end_wait(plan.call.claims, name)
    if any(decision.stops for decision in decisions):
        refusal = strictest(decisions)
        if isinstance(refusal, CircuitBreak) and not session.break_at:
            set_break(pipeline.tx, session, now)  # A cap can refuse again with no new decision.
        return Admission(refusal, None, request.model, caps=plan.caps(identity, reserved=False))

    plan.call.hold(name, lapses(pipeline))
    pipeline.tx[RESERVATIONS].overwrite(name, reservation)
    decisions += pipeline.alerts(session)
    advice = _advice(decisions, pipeline.policy) if decisions else ()
    decision, caps = strictest(decisions, session.id), plan.caps(identity, reserved=True)
    return Admission(decision, name, plan.call.model, *plan.limits, advice, caps)


def _advice(decisions: list[AnyDecision], policy: Policy) -> tuple[AnyDecision, ...]:
    """The decisions that the model should hear of."""
    enforcing = {rule.name for rule in policy.rules if rule.enforces}
    return tuple(
        found
        for found in decisions
        if isinstance(found, LoopWarn | ProceduralWarning)
        or (isinstance(found, BudgetAlert) and found.evidence.get("budget") in enforcing)
    )


def decide(pipeline: Pipeline, session: str, user: str = "") -> AnyDecision:
    """The decision that stands for a session, when `user` asks."""
    id = bounded(session)
    return strictest(pipeline.active(pipeline.sessions.records[id], bounded(user or "")), id)


def would_exceed(pipeline: Pipeline, request: CallRequest, name: str) -> AnyDecision:
    session, _, plan = plan_call(pipeline, request, name)
    stops = [found for found in _held_against(pipeline, session, request) if found.stops]
    return strictest(stops + [replace(found, session=session.id) for found in plan.decisions], session.id)


def settle(pipeline: Pipeline, name: str, cost: Cost, events: Sequence[Event]) -> AnyDecision:
    reservation = pipeline.tx[RESERVATIONS][name]
    if not reservation.time:
        raise UnknownReservationError(name)
    release_holds(pipeline.tx, name, reservation.accounts)
    return _record_settlement(pipeline, name, reservation, cost, events, pipeline.now)


def charge(
    pipeline: Pipeline,
    call: str,
    request: CallRequest,
    cost: Cost,
    events: Sequence[Event],
    start: int,
    end: int,
) -> AnyDecision:
    name = name_of_call(call)
    usage = Usage(
        request.input_tokens, request.max_output_tokens or pipeline.policy.prices.assumed.output_tokens
    )
    what = (
        request.service,
        request.model,
        request.provider,
        usage,
        request.trace_id or name,
        request.span_id,
    )
    reservation = Reservation(
        _given(pipeline, request), *what, start, host=request.host, deployment=request.deployment
    )
    if call.startswith(RETRIEVED) and not pipeline.ledger.note_retrieval(name):
        return after_settlement(pipeline, name, reservation)
    if request.reservation:
        # A guard that was killed just after its check has left holds, but no record of its reservation.
        release_holds(pipeline.tx, request.reservation, plan_call(pipeline, request, name)[1].accounts)
    return _record_settlement(pipeline, name, reservation, cost, events, end)


def release(pipeline: Pipeline, name: str) -> None:
    held = pipeline.tx[RESERVATIONS][name]
    release_holds(pipeline.tx, name, held.accounts)
    if held.prompt:
        session = pipeline.sessions.records[resolved(held.names).get(SESSION, held.trace_id)]
        note_failed_attempt(session.detectors, held.prompt, held.time)


def _ingest(pipeline: Pipeline, observation: Observation) -> None:
    pipeline.ingest(*span_records([observation], pipeline.now))


def _record_settlement(
    pipeline: Pipeline, name: str, held: Reservation, cost: Cost, events: Sequence[Event], end: int
) -> AnyDecision:
    tx, policy = pipeline.tx, pipeline.policy
    for table, key, model in served_models.changes(tx, policy.prices, policy.needs_model, held, cost):
        tx[table][key] = model
    cost = served_models.with_known_model(tx, policy.prices, held, cost)
    _ingest(pipeline, settlement(name, held, cost, events, end))
    return after_settlement(pipeline, name, held)


def settlement(name: str, held: Reservation, cost: Cost, events: Sequence[Event], end: int) -> Observation:
    """A settlement is one more report of the call, beneath the span that was current."""
    cost = replace(
        cost,
        model=cost.model or held.model,
        request_model=cost.request_model or held.model,
        provider=cost.provider or held.provider,
        host=cost.host or held.host,
        firsthand=True,
        guess=None if cost.complete else cost.guess or (None if cost.error else held.usage),
    )
    ids = (held.trace_id, name[16:], held.span_id, held.time, max(end, held.time))
    names = {key: value for key, value in held.names.items() if key not in held.inherited}
    return Observation(*ids, names, "settlement", held.service, cost=cost, events=events, prompt=held.prompt)


def after_settlement(pipeline: Pipeline, name: str, held: Reservation) -> AnyDecision:
    """The decision that stands for the session that a settled call was charged to."""
    id = pipeline.ledger.session_of(held.trace_id, name[16:]) or resolved(held.names).get(
        SESSION, held.trace_id
    )
    return strictest(pipeline.active(pipeline.sessions.records[id]), id)


def _held_against(pipeline: Pipeline, session: Session, request: CallRequest) -> list[AnyDecision]:
    """What an operator or the detectors hold against a session. A block needs the text that it covers."""
    user = request.user or session.user
    found = pipeline.policy.detectors.active(session.detectors, pipeline.now, user, asking=True)
    found = [session.halt, *found] if session.halt else found
    return [decision for decision in found if request.turn or not isinstance(decision, GuardrailBlock)]


def plan_call(pipeline: Pipeline, request: CallRequest, name: str) -> PlannedCall:
    """What the request leaves out is taken from its trace, then from its session's earlier calls."""
    given, policy, trace_id = _given(pipeline, request), pipeline.policy, request.trace_id or name
    names = pipeline.ledger.names(trace_id, request.span_id, given) if request.trace_id else given
    inherited = tuple([key for key in names if key not in given])
    session = pipeline.sessions.records[resolved(names).get(SESSION) or trace_id]
    if assumed := {
        key: value
        for key, value in _of_earlier_calls(pipeline, session).items()
        if key not in names and not pipeline.ledger.has_several(trace_id, key)
    }:
        names = assumed | names | {ASSUMED_KEYS: "\n".join(assumed)}
    service, now = request.service or session.service, pipeline.now
    owner = {SESSION: session.id} | resolved(names)
    call = CallClaims(pipeline.tx, pipeline.budgets, policy.prices, request, owner, service, now)
    plan = CallPlan(call)
    what = (service, call.model, request.provider, call.usage, trace_id, request.span_id)
    prompt = message_hash(request.turn) if request.turn else 0
    where = (call.accounts, request.host)
    held = Reservation(names, *what, now or 1, *where, inherited, prompt, request.deployment)
    return session, held, plan


def _of_earlier_calls(pipeline: Pipeline, session: Session) -> dict[str, str]:
    """A session's user, and each attribute of a budget for which its calls have had just one value."""
    policy, found = pipeline.policy, dict[str, str]()
    for rule in policy.rules:
        for key in session.budgets.keys.get(rule.name, ()):
            for name, value in rule.values(key).items():
                if name in policy.ledger.inherited and name not in (SESSION, USER) and value != UNATTRIBUTED:
                    found[name] = value if found.get(name, value) == value else ""
    found[USER] = session.user
    return {name: value for name, value in found.items() if value}


def _given(pipeline: Pipeline, request: CallRequest) -> dict[str, str]:
    attributes, identity = request.attributes, pipeline.policy.config.identity
    session, user = first_given(attributes, identity.session), first_given(attributes, identity.user)
    fallback = attributes.get(FALLBACK_SESSION)
    session = request.session or ("" if session == fallback else session)
    names = pipeline.policy.names(attributes, session, request.user or user)
    return names | {FALLBACK_SESSION: bounded(fallback)} if fallback else names
