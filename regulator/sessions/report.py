"""The session record that users read."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from msgspec.structs import asdict, replace

from ..budgets import spending
from ..budgets.accounts import ACCOUNTS
from ..budgets.verdicts import figure
from ..decisions import AnyDecision, iso_time, strictest
from ..desk import Desk
from ..events import SESSION
from ..money import to_pico, usd_text
from .session import DECISIONS, STEPS, Session, Step, Tally

_CALL_COUNTERS = [name for name in Tally.__struct_fields__ if not name.endswith("pico")]
_COUNTERS = ["turns", *_CALL_COUNTERS, "tool_calls", "tool_errors"]
_AMOUNTS = ["cost_usd", "estimated_usd"]


def standing(desk: Desk, session: Session, user: str = "") -> list[AnyDecision]:
    """Every decision that holds for a session now."""
    decisions = desk.policy.detectors.active(session.conduct, desk.now, user or session.user)
    for found in spending.standing(desk, session, user):
        found = spending.with_quality(desk, session, found)
        facts = (found.kind, found.evidence["budget"])
        first = next(
            (d for d in reversed(session.decisions.head) if (d.kind, d.evidence.get("budget")) == facts),
            found,
        )
        decisions.append(replace(found, trace_id=first.trace_id, span_id=first.span_id, time=first.time))
    return [
        decision if decision.session == session.id else replace(decision, session=session.id)
        for decision in decisions
    ]


def record(desk: Desk, session: Session, *, steps: bool) -> dict[str, Any]:
    now = strictest(standing(desk, session), session.id)
    models = {name: tally for name, tally in session.models.items() if tally != Tally()}
    total = Tally(
        *(sum(getattr(tally, name) for tally in models.values()) for name in Tally.__struct_fields__)
    )
    tools = {
        name: {"calls": t.calls, "errors": t.errors}
        for name, t in session.tools.items()
        if t.calls or t.errors
    }
    tool_calls, tool_errors = (sum(tool[name] for tool in tools.values()) for name in ("calls", "errors"))
    content = desk.policy.config.content.emit
    decisions = sorted(
        DECISIONS.read(desk.tx, session.id, session.decisions), key=lambda decision: decision.time
    )
    found = {
        "id": session.id,
        "named": session.named,
        "user": session.user or None,
        "service": session.service or None,
        "state": now.kind,
        "turns": session.conduct.turns,
        **_usage(total),
        "tool_calls": tool_calls,
        "tool_errors": tool_errors,
        "started": iso_time(session.started),
        "updated": iso_time(session.updated),
        "messages": dict(session.conduct.messages),
        "model_steps": total.llm_calls,
        "tool_steps": tool_calls,
        "error_steps": total.failed_calls + tool_errors,
        "latency_ms": (session.duration + sum(tool.duration for tool in session.tools.values())) / 1e6,
        "models": {name: _usage(tally) for name, tally in models.items()},
        "tools": tools,
        "cap": _cap(desk, session),
        "standing": now.to_dict(content=content),
        "decisions": [decision.to_dict(content=content) for decision in decisions],
    }
    if steps:
        latest = {step.key: step for step in STEPS.read(desk.tx, session.id, session.steps)}
        found["steps"] = [
            _step(step) for step in sorted(latest.values(), key=lambda step: step.time) if step.kind
        ]
    return found


def snapshot(desk: Desk, session: Session) -> dict[str, Any]:
    """The figures of one session that a dashboard or an evaluation wants, in one flat mapping."""
    tools = session.tools.values()
    return {
        "session": session.id,
        **desk.policy.detectors.snapshot(session.conduct),
        "output_tokens": sum(tally.output_tokens for tally in session.models.values()),
        "cost_usd": usd_text(session.pico),
        "cap": _cap(desk, session),
        "tool_calls": sum(tool.calls for tool in tools),
        "tool_errors": sum(tool.errors for tool in tools),
        "tool_duration_ms": sum(tool.duration for tool in tools) / 1e6,
        "implicit_corrections": session.conduct.implicit_corrections,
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


def _usage(tally: Tally) -> dict[str, Any]:
    counts = asdict(tally)
    counts["cost_usd"] = usd_text(counts.pop("pico"))
    counts["estimated_usd"] = usd_text(counts.pop("estimated_pico"))
    return counts


def _cap(desk: Desk, session: Session) -> dict[str, Any] | None:
    """The fullest of the budgets that are kept per session."""
    caps: list[tuple[float, dict[str, Any]]] = []
    for rule in desk.policy.rules:
        if rule.per == SESSION and spending.keys_of(rule, session):
            place = rule.place(session.id, desk.now, desk.now)
            spent = account.spent if (account := desk.tx.get(ACCOUNTS, place.account)) else 0
            amounts = {"limit": figure(rule, place.limit), "spent": figure(rule, spent)}
            caps.append((spent / max(place.limit, 1), {"budget": rule.name, "unit": rule.unit, **amounts}))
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
