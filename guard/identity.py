"""Whose call it is: what the caller said, else what the OpenTelemetry context says."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from opentelemetry import baggage, trace

SESSION_KEYS = (
    "pydantic_ai.root_conversation_id",
    "gen_ai.conversation.id",
    "session.id",
    "spanbrake.session.id",
)
USER_KEYS = ("user.id", "enduser.id", "spanbrake.user.id")
_CONTENT = ("gen_ai.input", "gen_ai.output", "gen_ai.prompt", "gen_ai.system_", "llm.", "input.", "output.")
_MAX_ATTRIBUTES = 128
_MAX_CHARS = 1024


class Identity(NamedTuple):
    session: str
    user: str
    attributes: Mapping[str, object]

    def resolve(self, session_keys: Sequence[str], user_keys: Sequence[str]) -> dict[str, Any]:
        """The fields of a `CallRequest`. What stays blank, the engine seeks among the span's ancestors."""
        span = trace.get_current_span()
        # The API's spans are write-only; the SDK's can be read.
        on_span: Mapping[str, object] = getattr(span, "attributes", None) or {}
        resource: Mapping[str, object] = getattr(getattr(span, "resource", None), "attributes", {})
        named = (
            _short(baggage.get_all()) | _short(on_span) | {k: _text(v) for k, v in self.attributes.items()}
        )
        context = span.get_span_context()
        return {
            "session": self.session or _first(named, session_keys),
            "user": self.user or _first(named, user_keys),
            "service": named.get("service.name") or str(resource.get("service.name", "")),
            "attributes": named,
            "trace_id": trace.format_trace_id(context.trace_id) if context.is_valid else "",
            "span_id": trace.format_span_id(context.span_id) if context.is_valid else "",
        }


def _short(attributes: Mapping[str, object]) -> dict[str, str]:
    """Any of these may be a budget's key, and a sidecar's budgets are not known here."""
    scalars = (
        (key, _text(value))
        for key, value in attributes.items()
        if isinstance(value, str | int | float) and not key.startswith(_CONTENT)
    )
    return dict(islice(((k, v) for k, v in scalars if len(k) + len(v) <= _MAX_CHARS), _MAX_ATTRIBUTES))


def _text(value: object) -> str:
    """As a span's attribute is read, so that a call and its span have the same key."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _first(named: Mapping[str, str], keys: Sequence[str]) -> str:
    return next((named[key] for key in keys if named.get(key)), "")
