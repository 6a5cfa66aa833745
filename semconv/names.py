"""The attributes and events that spanbrake adds to telemetry."""

from typing import Any, Final

from ..regulator.decisions import Decision

DECISION_EVENT: Final = "spanbrake.decision"
COST: Final = "spanbrake.cost.usd"
"""A double, on the one span that is charged for a call."""
JUDGED: Final = "spanbrake.judged"
"""True on the GenAI spans that our processor read, so that a sidecar does not repeat its events."""
STAMP_SESSION: Final = "spanbrake.session.id"
STAMP_USER: Final = "spanbrake.user.id"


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
