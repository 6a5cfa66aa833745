"""What a coding agent's hook reports, and whether the agent may go on."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from . import missing_usage
from .budgets.decisions import exceeded, halted, highest_alert
from .budgets.rule import Rule
from .decisions import AnyDecision, BudgetAlert, DegradeModel, LoopWarn, ProceduralWarning, strictest
from .detectors import Origin
from .detectors.failing_model import is_outage
from .detectors.hashes import short
from .events import ToolCall, ToolResult, TurnComplete, TurnStart
from .owner_keys import MODEL, SERVICE, SESSION, USER
from .pipeline import Pipeline
from .sessions.session import Session

_ADVICE = (LoopWarn, ProceduralWarning, BudgetAlert, DegradeModel)
_TOPICS = 32


class HookReport(Struct, frozen=True):
    """A prompt that is about to be sent, a tool that is about to run, a tool's result, or a turn's end."""

    session: str
    event: TurnStart | ToolCall | ToolResult | TurnComplete
    service: str = ""
    """Stands in for the service's name until the telemetry gives it."""
    model: str = ""
    duration: int = 0
    """How long the tool ran, where the agent says so."""
    counts_failure: bool = False
    """A failure goes into the tool's errors. Otherwise the telemetry alone counts tools."""
    counted_apart: bool = False
    """It is a sub-agent's, whose usage is reported under a session id of its own."""


class HookVerdict(Struct, frozen=True):
    """The answer to a `HookReport`."""

    stop: AnyDecision | None = None
    advice: tuple[AnyDecision, ...] = ()
    """The warnings that the session has not had yet."""
    lacks_usage: bool = False
    """The person is to be told that the session's spend is not being counted."""
    awaits_usage: bool = False
    """Usage has just become due. The agent may be gone before it is overdue, so the caller must look then."""


def judge(pipeline: Pipeline, report: HookReport, names: Mapping[str, str]) -> HookVerdict:
    """Show the event to the detectors, and check the budgets of `names`. Nothing is charged or reserved."""
    now, detectors, user = pipeline.now, pipeline.policy.detectors, names.get(USER, "")
    session = pipeline.sessions.records[names[SESSION]]
    awaits = not report.counted_apart and missing_usage.note_hook(session, report.event, user, now)
    if isinstance(report.event, TurnComplete):
        return HookVerdict(awaits_usage=awaits)
    pipeline.sessions.visit(session.id, True, user, "", now, now)
    origin = Origin(
        session.id, session.user, session.service or report.service,
        start=now - report.duration, end=now, now=now, coding_agent=True, hook=True,
    )  # fmt: skip
    pipeline.observe(session, origin, (report.event,))
    if report.counts_failure and isinstance(result := report.event, ToolResult) and result.failed:
        # Hooks and telemetry may report the same failure, so the higher of their counts is used.
        session.detectors.count_quotes(result.name, 0, 1)
        pipeline.sessions.recount_tools(session, [result.name])

    # The agent deals with its provider's outages itself, and its telemetry tells of them too late.
    found = [
        decision
        for decision in detectors.active(session.detectors, now, session.user)
        if not (decision is session.detectors.stop and is_outage(session.detectors.stop))
    ]
    found = [*filter(None, [session.halt]), *_budget_decisions(pipeline, session, report, names), *found]
    if any(decision.stops for decision in found):
        return HookVerdict(strictest(found), awaits_usage=awaits)
    # Not every agent can add context before a tool runs, so advice waits for the result.
    if isinstance(report.event, ToolCall):
        return HookVerdict()
    lacks_usage = missing_usage.must_tell(session, report.event, now)
    return HookVerdict(None, _new_advice(session, found), lacks_usage, awaits)


def _model(session: Session, report: HookReport) -> str:
    """A tool was asked for by the model that ran last. A prompt may go to any."""
    return report.model or ("" if isinstance(report.event, TurnStart) else session.last_model)


def accounts(
    pipeline: Pipeline, session: Session, report: HookReport, names: Mapping[str, str]
) -> list[tuple[Rule, str, int]]:
    """The budget, key and time of each account that can stop the agent."""
    user, service = names.get(USER) or session.user, session.service or report.service
    known = {**names, USER: user, SERVICE: service, MODEL: _model(session, report)}
    rules = [rule for rule in pipeline.policy.rules if rule.enforces and rule.per != "request"]
    return [(rule, key, pipeline.now) for rule in rules for key in _keys(rule, session, known)]


def _budget_decisions(
    pipeline: Pipeline, session: Session, report: HookReport, names: Mapping[str, str]
) -> Iterator[AnyDecision]:
    """The next call's size is not known, so a cap stops the agent once it has been reached."""
    keys = accounts(pipeline, session, report, names)
    pipeline.budgets.prefetch(keys)
    for rule, key, now in keys:
        balance = pipeline.budgets.balance(rule, key, now)
        if balance.account.spent >= balance.terms.limit:
            degrades = rule.budget.on_exceed == "degrade_model"
            decision = exceeded(balance, _model(session, report)) if degrades else halted(balance)
            decision = pipeline.placed(decision, session, "", "", now)
            session.budgets.count(rule, key, 0)
            if session.budgets.announce(balance, decision.kind):
                pipeline.announce(session, decision)
            yield decision
        else:
            yield from highest_alert(balance)


def _keys(rule: Rule, session: Session, names: Mapping[str, str]) -> list[str]:
    """The account that the hook names. If it leaves a name out, those that the session was charged to."""
    if all(names.get(name) or name == "global" for name in (*rule.parts, *rule.budget.where)):
        return [key] if (key := rule.key(names)) else []
    return [] if rule.needs_model and not names[MODEL] else list(session.budgets.keys.get(rule.name, ()))


def _new_advice(session: Session, found: list[AnyDecision]) -> tuple[AnyDecision, ...]:
    """The warnings whose topic the agent has not been told of yet."""
    if not (found and (hooks := session.detectors.hooks)):
        return ()
    turn = hooks.hooked[0]
    topics = {short(each.topic(turn)): each for each in found if isinstance(each, _ADVICE)}
    fresh = {topic: decision for topic, decision in topics.items() if topic not in hooks.told}
    hooks.told = [*hooks.told, *fresh][-_TOPICS:]
    return tuple(fresh.values())
