"""The session record that users read."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache
from typing import Any

from .budgets.decisions import figure
from .counters import CALL_COUNTS, Counters, total, usage_fields
from .decisions import AnyDecision, CircuitBreak, iso_time, strictest
from .history.finding_kinds import Finding, finding
from .history.records import Avoidable
from .money import to_pico, usd_text
from .owner_keys import SERVICE, SESSION, USER
from .pipeline import Pipeline
from .sessions.public import ModelUsage, SessionCap, SessionRecord, StepRecord, ToolUsage
from .sessions.search import caller_names
from .sessions.session import DECISIONS, Position, Session, Step
from .sessions.timeline import Timeline

_COUNTERS = ["turns", *CALL_COUNTS, "tool_calls", "tool_errors"]
_AMOUNTS = ["cost_usd", "estimated_usd"]


def record(pipeline: Pipeline, session: Session, *, steps: bool) -> SessionRecord:
    now = strictest(active := pipeline.active(session), session.id)
    models = {name: used for name, used in session.models.items() if any(used._replace(estimated_tokens=0))}
    summed = total(models.values())
    tools: dict[str, ToolUsage] = {
        name: {"calls": t.calls, "errors": t.errors}
        for name, t in session.tools.items()
        if t.calls or t.errors
    }
    tool_calls = sum(tool["calls"] for tool in tools.values())
    tool_errors = sum(tool["errors"] for tool in tools.values())
    content = pipeline.policy.config.content.emit
    decisions = sorted(
        DECISIONS.read(pipeline.tx, session.id, session.decisions), key=lambda decision: decision.time
    )
    timeline = cache(lambda: Timeline(pipeline.tx, session))
    stops = [(stop.decision, stop.position or timeline().position(stop.decision)) for stop in session.stops]
    latest = {_cause(stop): stop for stop, _ in stops}
    standing = [latest.get(_cause(each)) for each in active if isinstance(each, CircuitBreak)]
    found: SessionRecord = {
        "id": session.id,
        "named": session.named,
        "user": session.user or None,
        "service": session.service or None,
        "callers": caller_names(session.callers, session.user, session.service),
        "state": now.kind,
        "stopped": is_stopped(session, active),
        "turns": session.detectors.turns,
        **_usage(summed),
        "tool_calls": tool_calls,
        "tool_errors": tool_errors,
        "started": iso_time(session.started),
        "updated": iso_time(session.updated),
        "messages": dict(session.detectors.messages),
        "model_steps": summed.llm_calls,
        "tool_steps": tool_calls,
        "error_steps": summed.failed_calls + tool_errors,
        "latency_ms": (session.duration + sum(tool.duration for tool in session.tools.values())) / 1e6,
        "models": {name: _usage(used) for name, used in models.items()},
        "tools": tools,
        "findings": _findings(session),
        "cap": _cap(pipeline, session),
        "budget_keys": {budget: list(keys) for budget, keys in session.budgets.keys.items() if keys},
        "stops": [
            stop.to_dict(content=content) | _position(session, at) | {"stands": stop in standing}
            for stop, at in stops
        ],
        "standing": now.to_dict(content=content),
        "decisions": [decision.to_dict(content=content) for decision in decisions],
    }
    if steps:
        kept = timeline()
        found["steps"] = [_step(step, number) for number, step in enumerate(kept.steps, kept.dropped + 1)]
        placed = (
            next((at for stop, at in stops if stop == each), None) or kept.position(each)
            for each in decisions
        )
        found["decision_steps"] = [at and at.step for at in placed]
    return found


def is_stopped(session: Session, active: Iterable[AnyDecision]) -> bool:
    """Whether a break of its own stands. A shared cap that only other sessions have run into is none."""
    met = {_cause(stop.decision) for stop in session.stops}
    return any(
        decision.evidence.get("per", SESSION) == SESSION
        or decision.evidence["budget"] in session.budgets.refused
        or _cause(decision) in met
        for decision in active
        if isinstance(decision, CircuitBreak)
    )


def snapshot(pipeline: Pipeline, id: str) -> dict[str, Any] | None:
    """The figures of one session that a dashboard or an evaluation wants, in one flat mapping."""
    if not (session := pipeline.sessions.records[id]).exists:
        return None
    tools = session.tools.values()
    return {
        "session": session.id,
        **pipeline.policy.detectors.snapshot(session.detectors),
        "output_tokens": sum(used.output_tokens for used in session.models.values()),
        "cost_usd": usd_text(session.pico),
        "cap": _cap(pipeline, session),
        "tool_calls": sum(tool.calls for tool in tools),
        "tool_errors": sum(tool.errors for tool in tools),
        "tool_duration_ms": sum(tool.duration for tool in tools) / 1e6,
        "implicit_corrections": session.detectors.implicit_corrections,
    }


def totals(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The sum of the counters of session records."""
    counts, amounts = dict.fromkeys(["sessions", *_COUNTERS], 0), dict.fromkeys(_AMOUNTS, 0)
    for found in records:
        counts["sessions"] += 1
        for name in _COUNTERS:
            counts[name] += found[name]
        for name in _AMOUNTS:
            amounts[name] += to_pico(Decimal(found[name]))
    return counts | {name: usd_text(pico) for name, pico in amounts.items()}


def _usage(used: Counters) -> ModelUsage:
    return ModelUsage(**usage_fields(used))


def _findings(session: Session) -> list[Finding]:
    ranked = sorted(session.findings, key=lambda totals: -totals.pico)
    return [
        finding(
            f"{kind}:{tool}", session.service, agent, model, Avoidable(totals.pico, totals.calls, session.id)
        )
        for totals in ranked
        if totals.pico > 0
        for kind, agent, model, tool in [totals.about]
    ]


def _cap(pipeline: Pipeline, session: Session) -> SessionCap | None:
    """The fullest of the budgets that are kept per session."""
    caps: list[tuple[float, SessionCap]] = []
    known = {SESSION: session.id, USER: session.user, SERVICE: session.service}
    for rule in pipeline.policy.rules:
        if rule.per == SESSION and pipeline.budgets.keys_of(rule, session.budgets, known):
            balance = pipeline.budgets.balance(rule, session.id, pipeline.now)
            terms, account = balance.terms, balance.account
            limit, spent = figure(rule, terms.limit), figure(rule, account.spent)
            cap = SessionCap(budget=rule.name, unit=rule.unit, limit=limit, spent=spent)
            caps.append((account.spent / max(terms.limit, 1), cap))
    return max(caps, key=lambda cap: cap[0])[1] if caps else None


def _cause(decision: AnyDecision) -> tuple[object, ...]:
    """A break's reason, and a cap's window. A rolling one, which gives a time to retry, has no fixed end."""
    evidence = decision.evidence
    ends = None if "retry_after" in evidence else evidence.get("resets_at")
    return decision.reason, evidence.get("budget"), ends


def _position(session: Session, at: Position | None) -> dict[str, Any]:
    return {
        "step": at and at.step,
        "cost_usd": at and usd_text(at.pico),
        "cost_since_usd": at and usd_text(max(0, session.pico - at.pico)),
    }


def _step(step: Step, number: int) -> StepRecord:
    _, spanless, ids = step.key.rpartition(" ")
    return {
        "number": number,
        "kind": "model" if step.kind == "model" else "tool",
        "inferred": step.kind not in ("model", "tool"),
        "name": step.name,
        "trace_id": ids[:-16],
        "span_id": "" if spanless else ids[-16:],
        "time": iso_time(step.time),
        "latency_ms": step.duration / 1e6,
        "input_tokens": step.input_tokens,
        "output_tokens": step.output_tokens,
        "cost_usd": usd_text(step.pico),
        "estimated_usd": usd_text(step.estimated_pico),
        "finish_reason": step.finish_reason or None,
        "error": step.error,
    }
