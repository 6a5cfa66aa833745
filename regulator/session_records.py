"""The session record that users read."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from msgspec.structs import asdict

from .budgets.decisions import figure
from .decisions import CircuitBreak, iso_time, strictest
from .events import SERVICE, SESSION, USER
from .history.causes import Finding, finding
from .history.records import Avoidable
from .money import to_pico, usd_text
from .pipeline import Pipeline
from .sessions.session import DECISIONS, STEPS, ModelTotals, Session, Step
from .sessions.stopped import listed

_CALL_COUNTERS = [name for name in ModelTotals.__struct_fields__ if not name.endswith("pico")]
_COUNTERS = ["turns", *_CALL_COUNTERS, "tool_calls", "tool_errors"]
_AMOUNTS = ["cost_usd", "estimated_usd"]


def record(pipeline: Pipeline, session: Session, *, steps: bool) -> dict[str, Any]:
    now = strictest(pipeline.active(session), session.id)
    models = {name: used for name, used in session.models.items() if used != ModelTotals()}
    total = ModelTotals(
        *(sum(getattr(used, name) for used in models.values()) for name in ModelTotals.__struct_fields__)
    )
    tools = {
        name: {"calls": t.calls, "errors": t.errors}
        for name, t in session.tools.items()
        if t.calls or t.errors
    }
    tool_calls, tool_errors = (sum(tool[name] for tool in tools.values()) for name in ("calls", "errors"))
    content = pipeline.policy.config.content.emit
    decisions = sorted(
        DECISIONS.read(pipeline.tx, session.id, session.decisions), key=lambda decision: decision.time
    )
    found = {
        "id": session.id,
        "named": session.named,
        "user": session.user or None,
        "service": session.service or None,
        "state": now.kind,
        "turns": session.detectors.turns,
        **_usage(total),
        "tool_calls": tool_calls,
        "tool_errors": tool_errors,
        "started": iso_time(session.started),
        "updated": iso_time(session.updated),
        "messages": dict(session.detectors.messages),
        "model_steps": total.llm_calls,
        "tool_steps": tool_calls,
        "error_steps": total.failed_calls + tool_errors,
        "latency_ms": (session.duration + sum(tool.duration for tool in session.tools.values())) / 1e6,
        "models": {name: _usage(used) for name, used in models.items()},
        "tools": tools,
        "findings": _findings(session),
        "cap": _cap(pipeline, session),
        "standing": now.to_dict(content=content),
        "decisions": [decision.to_dict(content=content) for decision in decisions],
    }
    if steps:
        latest = {step.key: step for step in STEPS.read(pipeline.tx, session.id, session.steps)}
        found["steps"] = [
            _step(step) for step in sorted(latest.values(), key=lambda step: step.time) if step.kind
        ]
    return found


def stopped(
    pipeline: Pipeline, offset: int, limit: int, *, steps: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    """A page of the sessions under a circuit break, and the ids of those passed whose break has ended."""
    standing, lapsed = list[Session](), list[str]()
    for session in listed(pipeline.tx, offset + limit):
        if len(standing) >= offset + limit:
            break
        if session.exists and isinstance(strictest(pipeline.active(session)), CircuitBreak):
            standing.append(session)
        else:
            lapsed.append(session.id)
    return [record(pipeline, session, steps=steps) for session in standing[offset:]], lapsed


def snapshot(pipeline: Pipeline, session: Session) -> dict[str, Any]:
    """The figures of one session that a dashboard or an evaluation wants, in one flat mapping."""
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


def totals(records: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The sum of the counters of session records."""
    counts, amounts = dict.fromkeys(["sessions", *_COUNTERS], 0), dict.fromkeys(_AMOUNTS, 0)
    for found in records:
        counts["sessions"] += 1
        for name in _COUNTERS:
            counts[name] += found[name]
        for name in _AMOUNTS:
            amounts[name] += to_pico(Decimal(found[name]))
    return counts | {name: usd_text(pico) for name, pico in amounts.items()}


def _usage(used: ModelTotals) -> dict[str, Any]:
    counts = asdict(used)
    counts["cost_usd"] = usd_text(counts.pop("pico"))
    counts["estimated_usd"] = usd_text(counts.pop("estimated_pico"))
    return counts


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


def _cap(pipeline: Pipeline, session: Session) -> dict[str, Any] | None:
    """The fullest of the budgets that are kept per session."""
    caps: list[tuple[float, dict[str, Any]]] = []
    known = {SESSION: session.id, USER: session.user, SERVICE: session.service}
    for rule in pipeline.policy.rules:
        if rule.per == SESSION and pipeline.budgets.keys_of(rule, session.budgets, known):
            balance = pipeline.budgets.balance(rule, session.id, pipeline.now)
            terms, account = balance.terms, balance.account
            amounts = {"limit": figure(rule, terms.limit), "spent": figure(rule, account.spent)}
            caps.append(
                (account.spent / max(terms.limit, 1), {"budget": rule.name, "unit": rule.unit, **amounts})
            )
    return max(caps, key=lambda cap: cap[0])[1] if caps else None


def _step(step: Step) -> dict[str, Any]:
    return {
        "kind": step.kind,
        "name": step.name,
        "trace_id": step.key[:-16],
        "span_id": step.key[-16:],
        "time": iso_time(step.time),
        "latency_ms": step.duration / 1e6,
        "input_tokens": step.input_tokens,
        "output_tokens": step.output_tokens,
        "cost_usd": usd_text(step.pico),
        "finish_reason": step.finish_reason or None,
        "error": step.error,
    }
