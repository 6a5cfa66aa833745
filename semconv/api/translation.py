"""The engine's records as the bodies of requests and replies. The guard needs no pydantic to write them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final

from msgspec import convert, to_builtins
from msgspec.structs import asdict

from ...regulator.admission import Admission, CallRequest
from ...regulator.decisions import Decision, iso_time
from ...regulator.events import Cost, Event, Token, ToolCall, ToolResult, TurnComplete, Usage

# The fields that a request and the engine's record both have, under one name and in one form.
CALLER_FIELDS: Final = ("session", "user", "service", "attributes", "trace_id", "span_id")
CHECK_FIELDS: Final = tuple(name for name in CallRequest.__struct_fields__ if name != "turn")
COST_FIELDS: Final = (
    "model", "request_model", "provider", "response_id", "usd", "billed_usd", "library_usd", "cache_reported",
    "host", "region", "operation", "finish_reason", "service_tier", "error", "cut_short",
)  # fmt: skip


def check_body(request: CallRequest) -> dict[str, Any]:
    """The `Check` whose `request` is this one."""
    body = asdict(request)
    body["message"] = body.pop("turn")
    return {name: value for name, value in body.items() if value is not None}


def charge_body(call: str, request: CallRequest, start: int, end: int) -> dict[str, Any]:
    """What a `Charge` has besides its `CallOutcome`."""
    caller = {name: getattr(request, name) for name in CALLER_FIELDS}
    return {"call": call, **caller, "start": iso_time(start), "end": iso_time(end)}


def outcome_body(cost: Cost, events: Sequence[Event]) -> dict[str, Any]:
    """The `CallOutcome` whose `cost` and `events` are these. What is left at its default is left out."""

    def listed(kind: type[Event], *names: str) -> list[dict[str, Any]]:
        return [{name: getattr(e, name) for name in names} for e in events if isinstance(e, kind)]

    fields = {
        **{name: getattr(cost, name) for name in COST_FIELDS},
        **(_counts_body(cost.usage) if cost.usage else {}),
        "guess": cost.guess and _counts_body(cost.guess),
        "side_calls": [{"model": call.model, **_counts_body(call.usage)} for call in cost.side_calls],
        "tool_results": listed(ToolResult, "name", "arguments", "call_id", "result", "failed"),
        "tool_calls": listed(ToolCall, "name", "arguments", "call_id"),
        "logprobs": listed(Token, "text", "logprob"),
    }
    body = {name: value for name, value in fields.items() if value not in (None, "", [])}
    for event in events:
        if isinstance(event, TurnComplete):
            body["answer"] = event.text  # An empty answer is not the same as none.
    return body


def _counts_body(usage: Usage) -> dict[str, Any]:
    return asdict(usage) | {"extras": to_builtins(usage.extras)}


def decided_body(decision: Decision) -> dict[str, Any]:
    """A `Decided`."""
    return {"decision": _decision_body(decision)}


def admission_body(admission: Admission) -> dict[str, Any]:
    """An `AdmissionReply`."""
    advice = [_decision_body(decision) for decision in admission.advice]
    return asdict(admission) | decided_body(admission.decision) | {"advice": advice}


def read_admission(body: dict[str, Any]) -> Admission:
    """An `AdmissionReply` or a `Decided` as the engine's own record."""
    for decision in (body["decision"], *body.get("advice", ())):
        time = decision["time"]
        decision["time"] = nanoseconds(datetime.fromisoformat(time)) if time else 0
    return convert({"reservation": None, "model": "", **body}, Admission)


def nanoseconds(time: datetime) -> int:
    """A time as the engine holds it."""
    return round(time.timestamp() * 10**6) * 1000


def _decision_body(decision: Decision) -> dict[str, Any]:
    return decision.to_dict() | {"content": decision.content}
