"""The calls that guards and hooks make around a model call or a tool."""

from ...guard import raw_attempt
from ...regulator import Regulator
from ...regulator.admission import Admission, CallRequest, UnknownReservationError
from ...regulator.config.detectors import Evaluator
from ...regulator.owner_keys import USER
from ...semconv.api import calls, raw_calls, replies, translation
from ...semconv.hooks import HOOK_DIALECTS
from ...semconv.providers.bodies import decode
from ...semconv.sender_header import USER_ID, read_attributes
from ..caller_resources import caller_resources
from .operation import HOOK_PREFIX, RAW_PREFIX, ApiError, OperationList, Unparsed

OPERATIONS = OperationList()


@OPERATIONS.add("POST", "/v1/check", calls.Check, replies.AdmissionReply, at_once=True)
def check(regulator: Regulator, given: calls.Check) -> object:
    """Ask before a model call, and reserve its worst case against every budget."""
    request = given.request(regulator.config)
    if given.reserve:
        if given.resource:
            caller_resources.note(given.trace_id, given.service, given.resource)
        admission = regulator.check(request)
    else:
        decision = regulator.would_exceed(request)
        admission = Admission(
            decision,
            None,
            decision.evidence.get("model", given.model) if decision.kind == "degrade_model" else given.model,
            decision.evidence.get("max_input_tokens"),
            decision.evidence.get("max_output_tokens"),
        )
    return translation.admission_body(admission)


@OPERATIONS.add("POST", "/v1/settle", calls.Settle, replies.Decided, at_once=True)
def settle(regulator: Regulator, given: calls.Settle) -> object:
    """Replace a reservation with what the call really used. Settling twice charges once."""
    try:
        return translation.decided_body(regulator.settle(given.reservation, given.cost(), given.events()))
    except UnknownReservationError:
        raise ApiError(404, "reservation: never made, or older than the store remembers") from None


@OPERATIONS.add("POST", "/v1/charge", calls.Charge, replies.Decided)
def charge(regulator: Regulator, given: calls.Charge) -> object:
    """Record a call that was made with no reservation, as while the sidecar was down. It is never refused."""
    assumed = regulator.config.pricing.unknown_input_tokens
    request = CallRequest(model=given.model, input_tokens=assumed, **given.caller(regulator.config))
    start, end = map(translation.nanoseconds, (given.start, given.end))
    return translation.decided_body(
        regulator.charge(given.call, request, given.cost(), given.events(), start=start, end=end)
    )


@OPERATIONS.add("POST", "/v1/release", calls.ReleaseCall, replies.Document)
def release(regulator: Regulator, given: calls.ReleaseCall) -> object:
    """Free the reservation of a call that cost nothing."""
    regulator.release(given.reservation)
    return {}


@OPERATIONS.add("POST", f"{RAW_PREFIX}route", raw_calls.RawRoute, raw_calls.RouteReply)
def raw_route(_: Regulator, given: raw_calls.RawRoute) -> object:
    """Ask whether requests to a path are model calls, so that no other body need be sent here."""
    return raw_attempt.describe_route(given)


@OPERATIONS.add("POST", f"{RAW_PREFIX}check", raw_calls.RawCheck, raw_calls.RawAdmissionReply, at_once=True)
def raw_check(regulator: Regulator, given: raw_calls.RawCheck) -> object:
    """Check and reserve a request in the provider's own form, and get back the request to send."""
    if given.resource:
        caller_resources.note(given.trace_id, given.service, given.resource)
    return raw_attempt.check_raw(regulator, given)


@OPERATIONS.add("POST", f"{RAW_PREFIX}settle", raw_calls.RawSettle, raw_calls.RawSettled, at_once=True)
def raw_settle(regulator: Regulator, given: raw_calls.RawSettle) -> object:
    """Settle a call from the provider's own response, whether or not it was checked. Twice charges once."""
    return raw_attempt.settle_raw(regulator, given)


@OPERATIONS.add("POST", "/v1/decide", calls.Decide, replies.Decided)
def decide(regulator: Regulator, given: calls.Decide) -> object:
    """Read the decision that stands for a session."""
    return translation.decided_body(regulator.decide(given.session, user=given.user))


@OPERATIONS.add("POST", "/v1/feedback", calls.Feedback, replies.Decided)
def feedback(regulator: Regulator, given: calls.Feedback) -> object:
    """Report a quality score, a user's correction, or both."""
    scale = regulator.config.detectors.quality.evaluators.get(given.evaluator) or Evaluator()
    if given.score is not None and not scale.min <= given.score <= scale.max:
        raise ApiError(
            400,
            f"score: outside the evaluator's scale of {scale.min:g} to {scale.max:g}; "
            "set another in detectors.quality.evaluators",
        )
    caller = given.caller(regulator.config)
    decisions = [regulator.on_event(event=event, **caller) for event in given.events()]
    return translation.decided_body(decisions[-1])


@OPERATIONS.add("POST", HOOK_PREFIX + "{agent}", None, replies.Document, at_once=True)
def hook(regulator: Regulator, given: Unparsed) -> object:
    """Take a coding agent's own hook payload, and answer in its own form."""
    if not (dialect := HOOK_DIALECTS.get(given.path_params["agent"])):
        raise ApiError(404, f"agent: expected one of {', '.join(HOOK_DIALECTS)}")
    payload, attributes = decode(given.body), read_attributes(given.headers)
    report = dialect.read(payload)
    names = attributes | {USER: attributes.get(USER_ID, "")}
    return dialect.answer(payload, regulator.on_hook(report, names)) if report else {}
