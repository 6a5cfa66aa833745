"""The attributes and events that spanbrake adds to telemetry."""

from collections.abc import Mapping
from typing import Any, Final

from ..regulator.decisions import KINDS, Decision

DECISION_EVENT: Final = "spanbrake.decision"
COST: Final = "spanbrake.cost.usd"
"""A double, on the one span that is charged for a call."""
JUDGED: Final = "spanbrake.judged"
"""True on the GenAI spans that our processor read, so that a sidecar does not repeat its events."""
REFUSED: Final = "spanbrake.refused"
"""True on the span of a call that the guard refused, or that was cancelled before it was sent."""
STAMP_SESSION: Final = "spanbrake.session.id"
STAMP_USER: Final = "spanbrake.user.id"


def decision_marks(decision: Decision, *, own_span: bool = False) -> dict[str, str]:
    """The attributes of a span that has a decision's event, since backends filter on those and not on events.

    The decision's `own_span` also names the session, unless that is only a trace's id.
    """
    marks = {f"{DECISION_EVENT}.kind": decision.kind, f"{DECISION_EVENT}.reason": decision.reason}
    if own_span and decision.session not in ("", decision.trace_id):
        marks |= dict.fromkeys(("session.id", "gen_ai.conversation.id"), decision.session)
    return marks


def strictest_marks(attributes: Mapping[str, Any], decision: Decision) -> dict[str, str]:
    """`decision_marks`, or nothing if the span is marked with a stricter decision already."""
    kinds, marked = list(KINDS), attributes.get(f"{DECISION_EVENT}.kind")
    return {} if marked in kinds[: kinds.index(decision.kind) + 1] else decision_marks(decision)


def decision_attributes(decision: Decision, content: bool = False) -> dict[str, Any]:
    """The attributes of a decision's span event. `content` adds the evidence that quotes text."""
    fields = {
        **decision.evidence,
        **(decision.content if content else {}),
        "kind": decision.kind,
        "reason": decision.reason,
        "suggestion": decision.suggestion,
        "session": decision.session,
    }
    return {f"{DECISION_EVENT}.{key}": value for key, value in fields.items() if value is not None}
