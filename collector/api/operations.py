"""What each call does. Every function here blocks, and runs off the event loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, TypeVar

from msgspec import Raw

from ...regulator.admission import Admission, CallRequest, UnknownReservationError
from ...regulator.config.detectors import Evaluator
from ...semconv.api import calls, inputs, replies

if TYPE_CHECKING:
    from ...regulator import Regulator

OPERATOR_PREFIX: Final = "/v1/admin/"
_Run = TypeVar("_Run", bound=Callable[..., object])


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Operation(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    takes: type[inputs.Input] | None
    """None hands over the body as it came."""
    gives: type[replies.Reply]
    run: Callable[[Regulator, Any], object]


OPERATIONS: list[Operation] = []


def _operation(
    method: Literal["GET", "POST"], path: str, takes: type[inputs.Input] | None, gives: type[replies.Reply]
) -> Callable[[_Run], _Run]:
    def register(run: _Run) -> _Run:
        OPERATIONS.append(Operation(method, path, takes, gives, run))
        return run

    return register


def _found(record: object) -> object:
    if record is None:
        raise Refusal(404, "id: no such session; it may have expired")
    return record


def _known_budget(regulator: Regulator, field: str, name: str) -> None:
    names = [budget.name for budget in regulator.config.budgets]
    if name not in names:
        raise Refusal(404, f"{field}: no such budget; the config has {', '.join(names) or 'none'}")


@_operation("POST", "/v1/check", calls.Check, replies.AdmissionReply)
def check(regulator: Regulator, given: calls.Check) -> object:
    """Ask before a model call, and reserve its worst case against every budget."""
    request = given.request(regulator.config)
    if given.reserve:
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
    return replies.admission_body(admission)


@_operation("POST", "/v1/settle", calls.Settle, replies.Decided)
def settle(regulator: Regulator, given: calls.Settle) -> object:
    """Replace a reservation with what the call really used. Settling twice charges once."""
    try:
        return replies.decided_body(regulator.settle(given.reservation, given.cost(), given.events()))
    except UnknownReservationError:
        raise Refusal(404, "reservation: never made, or older than the store remembers") from None


@_operation("POST", "/v1/charge", calls.Charge, replies.Decided)
def charge(regulator: Regulator, given: calls.Charge) -> object:
    """Record a call that was made with no reservation, as while the sidecar was down. It is never refused."""
    assumed = regulator.config.pricing.unknown_input_tokens
    request = CallRequest(model=given.model, input_tokens=assumed, **given.caller(regulator.config))
    start, end = map(replies.nanoseconds, (given.start, given.end))
    return replies.decided_body(
        regulator.charge(given.call, request, given.cost(), given.events(), start=start, end=end)
    )


@_operation("POST", "/v1/release", calls.ReleaseCall, replies.Document)
def release(regulator: Regulator, given: calls.ReleaseCall) -> object:
    """Free the reservation of a call that cost nothing."""
    regulator.release(given.reservation)
    return {}


@_operation("POST", "/v1/decide", calls.Decide, replies.Decided)
def decide(regulator: Regulator, given: calls.Decide) -> object:
    """Read the decision that stands for a session."""
    return replies.decided_body(regulator.decide(given.session, user=given.user))


@_operation("POST", "/v1/feedback", calls.Feedback, replies.Decided)
def feedback(regulator: Regulator, given: calls.Feedback) -> object:
    """Report a quality score, a user's correction, or both."""
    scale = regulator.config.detectors.quality.evaluators.get(given.evaluator) or Evaluator()
    if given.score is not None and not scale.min <= given.score <= scale.max:
        raise Refusal(
            400,
            f"score: outside the evaluator's scale of {scale.min:g} to {scale.max:g}; "
            "set another in detectors.quality.evaluators",
        )
    caller = given.caller(regulator.config)
    decisions = [regulator.on_event(event=event, **caller) for event in given.events()]
    return replies.decided_body(decisions[-1])


@_operation("GET", "/v1/sessions", inputs.SessionPage, replies.SessionsReply)
def sessions(regulator: Regulator, given: inputs.SessionPage) -> object:
    """List sessions, dearest first."""
    found = regulator.sessions(given.offset, given.limit + 1, steps=given.steps)
    more = len(found) > given.limit
    return {"sessions": found[: given.limit], "next_offset": given.offset + given.limit if more else None}


@_operation("GET", "/v1/sessions/{id:path}", inputs.OneSession, replies.SessionReply)
def session(regulator: Regulator, given: inputs.OneSession) -> object:
    """Read one session's record."""
    return _found(regulator.session(given.id))


@_operation("GET", "/v1/snapshots/{id:path}", inputs.OneSession, replies.Document)
def snapshot(regulator: Regulator, given: inputs.OneSession) -> object:
    """Read one session's metrics snapshot."""
    return _found(regulator.snapshot(given.id))


@_operation("GET", "/v1/budgets", inputs.BudgetFilter, replies.BudgetsReply)
def budgets(regulator: Regulator, given: inputs.BudgetFilter) -> object:
    """Read the state of budgets in their current window."""
    if given.name is not None:
        _known_budget(regulator, "name", given.name)
    states = regulator.budgets(given.name, given.key, limit=given.limit)
    return {"budgets": [state.to_dict() for state in states]}


@_operation("POST", f"{OPERATOR_PREFIX}lift", inputs.Lift, replies.Changed)
def lift(regulator: Regulator, given: inputs.Lift) -> object:
    """End a session's loop, failure or quality break."""
    return {"changed": regulator.lift(given.session)}


@_operation("POST", f"{OPERATOR_PREFIX}reset", inputs.Reset, replies.Changed)
def reset(regulator: Regulator, given: inputs.Reset) -> object:
    """Start a session afresh, or clear one key's spend in a budget's current window."""
    if given.budget is None or given.key is None:
        return {"changed": regulator.reset(given.session or "")}
    _known_budget(regulator, "budget", given.budget)
    return {"changed": regulator.reset_budget(given.budget, given.key)}


@_operation("POST", f"{OPERATOR_PREFIX}forget", inputs.Forget, replies.Changed)
def forget(regulator: Regulator, given: inputs.Forget) -> object:
    """Erase one user's correction memory."""
    return {"changed": regulator.forget(given.user)}


@_operation("GET", f"{OPERATOR_PREFIX}memory", inputs.MemoryFilter, replies.Document)
def export_memory(regulator: Regulator, given: inputs.MemoryFilter) -> object:
    """Export the correction memory of one user, or of all."""
    return Raw(regulator.export_memory(given.user))


@_operation("POST", f"{OPERATOR_PREFIX}memory", None, replies.Imported)
def import_memory(regulator: Regulator, body: bytes) -> object:
    """Import an exported correction memory."""
    try:
        return {"imported": regulator.import_memory(body.decode("utf-8-sig"))}
    except ValueError as error:
        raise Refusal(400, f"body: {error}") from None
