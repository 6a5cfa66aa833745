"""What each call does. Every function here blocks, and runs off the event loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, TypeVar

from msgspec import Raw

from ...guard import raw
from ...regulator.admission import Admission, CallRequest, UnknownReservationError
from ...regulator.config.detectors import Evaluator
from ...regulator.decisions import KINDS, iso_time
from ...regulator.events import USER
from ...regulator.history.causes import FIXES
from ...regulator.history.periods import QueryError
from ...regulator.history.query import read_where
from ...regulator.operations import UnknownBudgetError
from ...regulator.sessions.search import ANY_FINDING, NO_DECISION, SessionQuery
from ...semconv.api import calls, inputs, raw_calls, replies
from ...semconv.hooks import HOOK_DIALECTS, HookPayloadError
from ...semconv.providers.bodies import decode
from ...semconv.sender import USER_ID, read_attributes
from ..page.config import page_settings
from ..resources import caller_resources

if TYPE_CHECKING:
    from ...regulator import Regulator

OPERATOR_PREFIX: Final = "/v1/admin/"
HOOK_PREFIX: Final = "/v1/hooks/"
RAW_PREFIX: Final = "/v1/raw/"
_Run = TypeVar("_Run", bound=Callable[..., object])


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Unparsed(NamedTuple):
    """A request as it came."""

    body: bytes
    headers: Mapping[str, str]
    path_params: Mapping[str, str]


class Operation(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    takes: type[inputs.Input] | None
    """None hands over an `Unparsed`."""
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


def _page(given: inputs.Page, name: str, *lists: Sequence[object]) -> dict[str, object]:
    """One page of each list. They were read with one row more, which shows whether another page follows."""
    more = any(len(rows) > given.limit for rows in lists)
    return {
        name: [row for rows in lists for row in rows[: given.limit]],
        "next_offset": given.offset + given.limit if more else None,
    }


def _changed(change: Callable[[], bool]) -> dict[str, bool]:
    try:
        return {"changed": change()}
    except ValueError as error:
        raise Refusal(404 if isinstance(error, UnknownBudgetError) else 400, str(error)) from None


def _known_budget(regulator: Regulator, field: str, name: str) -> None:
    names = [budget.name for budget in regulator.config.budgets]
    if name not in names:
        raise Refusal(404, f"{field}: no such budget; the config has {', '.join(names) or 'none'}")


def _session_query(regulator: Regulator, given: inputs.SessionPage) -> SessionQuery:
    try:
        where = read_where(given.where)
    except QueryError as error:
        raise Refusal(400, str(error)) from None
    for field, values, known in (
        ("where", where, page_settings(regulator.config)["dimensions"]),
        ("decision", [given.decision], [*KINDS, NO_DECISION]),
        ("finding", [given.finding], [*FIXES, ANY_FINDING]),
    ):
        for value in (value for value in values if value and value not in known):
            raise Refusal(400, f'{field}: there is no "{value[:80]}"; use one of {", ".join(known)}')
    if given.budget:
        _known_budget(regulator, "budget", given.budget)
    since, until = (replies.nanoseconds(time) if time else 0 for time in (given.since, given.until))
    parts = (given.decision, given.finding, given.budget, given.key, since, until, given.stopped, given.sort)
    return SessionQuery(given.q.strip(), where, *parts)


@_operation("POST", "/v1/check", calls.Check, replies.AdmissionReply)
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


@_operation("POST", f"{RAW_PREFIX}route", raw_calls.RawRoute, raw_calls.RouteReply)
def raw_route(_: Regulator, given: raw_calls.RawRoute) -> object:
    """Ask whether requests to a path are model calls, so that no other body need be sent here."""
    return raw.describe_route(given)


@_operation("POST", f"{RAW_PREFIX}check", raw_calls.RawCheck, raw_calls.RawAdmissionReply)
def raw_check(regulator: Regulator, given: raw_calls.RawCheck) -> object:
    """Check and reserve a request in the provider's own form, and get back the request to send."""
    if given.resource:
        caller_resources.note(given.trace_id, given.service, given.resource)
    try:
        return raw.check_raw(regulator, given)
    except raw.RawCallError as error:
        raise Refusal(400, str(error)) from None


@_operation("POST", f"{RAW_PREFIX}settle", raw_calls.RawSettle, raw_calls.RawSettled)
def raw_settle(regulator: Regulator, given: raw_calls.RawSettle) -> object:
    """Settle a call from the provider's own response, whether or not it was checked. Twice charges once."""
    try:
        return raw.settle_raw(regulator, given)
    except raw.RawCallError as error:
        raise Refusal(400, str(error)) from None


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


@_operation("POST", HOOK_PREFIX + "{agent}", None, replies.Document)
def hook(regulator: Regulator, given: Unparsed) -> object:
    """Take a coding agent's own hook payload, and answer in its own form."""
    if not (dialect := HOOK_DIALECTS.get(given.path_params["agent"])):
        raise Refusal(404, f"agent: expected one of {', '.join(HOOK_DIALECTS)}")
    payload, attributes = decode(given.body), read_attributes(given.headers)
    try:
        report = dialect.read(payload)
    except HookPayloadError as error:
        raise Refusal(400, str(error)) from None
    names = attributes | {USER: attributes.get(USER_ID, "")}
    return dialect.answer(payload, regulator.on_hook(report, names)) if report else {}


@_operation("GET", "/v1/sessions", inputs.SessionPage, replies.SessionsReply)
def sessions(regulator: Regulator, given: inputs.SessionPage) -> object:
    """List or search sessions, by default the most expensive first."""
    query, rows = _session_query(regulator, given), (given.offset, given.limit + 1)
    if query == SessionQuery(stopped=given.stopped):
        return _page(given, "sessions", regulator.sessions(*rows, steps=given.steps, stopped=given.stopped))
    found = regulator.find_sessions(query, *rows, steps=given.steps)
    return found._asdict() | _page(given, "sessions", found.sessions)


@_operation("GET", "/v1/sessions/{id:path}", inputs.SessionLookup, replies.SessionReply)
def session(regulator: Regulator, given: inputs.SessionLookup) -> object:
    """Read one session's record."""
    return _found(regulator.session(given.id, follow=given.follow))


@_operation("GET", "/v1/snapshots/{id:path}", inputs.OneSession, replies.Document)
def snapshot(regulator: Regulator, given: inputs.OneSession) -> object:
    """Read one session's metrics snapshot."""
    return _found(regulator.snapshot(given.id))


@_operation("GET", "/v1/budgets", inputs.BudgetFilter, replies.BudgetsReply)
def budgets(regulator: Regulator, given: inputs.BudgetFilter) -> object:
    """Read the state of budgets in their current window."""
    states = regulator.budgets(given.name, given.key, offset=given.offset, limit=given.limit + 1)
    if given.name is not None:
        _known_budget(regulator, "name", given.name)
    by_budget = groupby(states, lambda state: state.budget)
    return _page(given, "budgets", *([state.to_dict() for state in keys] for _, keys in by_budget))


@_operation("GET", "/v1/spend", inputs.SpendFilter, replies.SpendReply)
def spend(regulator: Regulator, given: inputs.SpendFilter) -> object:
    """Read where the money went in a period, and how much of it was avoidable."""
    try:
        return regulator.spend(**given.model_dump(exclude={"where"}), where=read_where(given.where))
    except QueryError as error:
        raise Refusal(400, str(error)) from None


@_operation("GET", "/v1/page", inputs.Query, replies.PageReply)
def page(regulator: Regulator, _: inputs.Query) -> object:
    """Read the sidecar's time, and what its page needs of the config."""
    return {"now": iso_time(regulator.clock()), **page_settings(regulator.config)}


@_operation("POST", f"{OPERATOR_PREFIX}limit", inputs.SetLimit, replies.Changed)
def limit(regulator: Regulator, given: inputs.SetLimit) -> object:
    """Give one key of a budget a cap of its own, or the config's again."""
    return _changed(lambda: regulator.set_limit(given.budget, given.key, given.limit, by=given.by))


@_operation("POST", f"{OPERATOR_PREFIX}credit", inputs.Credit, replies.Changed)
def credit(regulator: Regulator, given: inputs.Credit) -> object:
    """Let one key spend more than its cap, in this window or later ones. The same id credits once."""
    return _changed(lambda: regulator.credit(given.budget, given.key, given.amount, id=given.id, by=given.by))


@_operation("POST", f"{OPERATOR_PREFIX}stop", inputs.SessionChange, replies.Changed)
def stop(regulator: Regulator, given: inputs.SessionChange) -> object:
    """Halt a session until it is lifted."""
    return {"changed": regulator.stop(given.session, by=given.by)}


@_operation("GET", f"{OPERATOR_PREFIX}audit", inputs.Page, replies.AuditReply)
def audit(regulator: Regulator, given: inputs.Page) -> object:
    """List the operators' changes, the latest first."""
    entries = regulator.audit(given.offset, given.limit + 1)
    return _page(given, "changes", [entry.to_dict() for entry in entries])


@_operation("POST", f"{OPERATOR_PREFIX}lift", inputs.SessionChange, replies.Changed)
def lift(regulator: Regulator, given: inputs.SessionChange) -> object:
    """End an operator's stop, or a session's loop, failure or quality break."""
    return {"changed": regulator.lift(given.session, by=given.by)}


@_operation("POST", f"{OPERATOR_PREFIX}reset", inputs.Reset, replies.Changed)
def reset(regulator: Regulator, given: inputs.Reset) -> object:
    """Start a session afresh, or clear one key's spend in a budget's current window."""
    if given.budget is None or given.key is None:
        return {"changed": regulator.reset(given.session or "", by=given.by)}
    _known_budget(regulator, "budget", given.budget)
    return {"changed": regulator.reset_budget(given.budget, given.key, by=given.by)}


@_operation("POST", f"{OPERATOR_PREFIX}forget", inputs.Forget, replies.Changed)
def forget(regulator: Regulator, given: inputs.Forget) -> object:
    """Erase one user's correction memory."""
    return {"changed": regulator.forget(given.user, history=given.history)}


@_operation("GET", f"{OPERATOR_PREFIX}memory", inputs.MemoryFilter, replies.Document)
def export_memory(regulator: Regulator, given: inputs.MemoryFilter) -> object:
    """Export the correction memory of one user, or of all."""
    return Raw(regulator.export_memory(given.user))


@_operation("POST", f"{OPERATOR_PREFIX}memory", None, replies.Imported)
def import_memory(regulator: Regulator, given: Unparsed) -> object:
    """Import an exported correction memory."""
    try:
        return {"imported": regulator.import_memory(given.body.decode("utf-8-sig"))}
    except ValueError as error:
        raise Refusal(400, f"body: {error}") from None
