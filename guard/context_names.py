"""The names that libraries keep in the context, and write on a call's span only after the guard's check."""

import sys
from collections.abc import Mapping
from typing import Any

from opentelemetry import baggage, context

from ..semconv.dialects.openinference import OPENINFERENCE
from ..semconv.values import is_map

_VALUES = {
    "session.id": "session.id",
    "user.id": "user.id",
    OPENINFERENCE.metadata: OPENINFERENCE.metadata,
    "conversation_id": "gen_ai.conversation.id",
    "langfuse.propagated.session_id": "session.id",
    "langfuse.propagated.user_id": "user.id",
}
"""The context's keys in OpenInference, OpenLLMetry and Langfuse, and the attribute that each becomes."""
_DICTS = {
    "association_properties": "traceloop.association.properties.",
    "langfuse.propagated.metadata": "langfuse.trace.metadata.",
}
"""The keys that hold a dict, and the prefix of its attributes."""


def named_in_context() -> dict[str, object]:
    """Baggage, and what a library has set in OpenTelemetry's context."""
    current = context.get_current()
    found = dict(baggage.get_all(current))
    found |= {attribute: current[key] for key, attribute in _VALUES.items() if current.get(key)}
    for key, prefix in _DICTS.items():
        if key in current:
            found |= _prefixed(prefix, current[key])
    return found


def named_by_current_run() -> dict[str, object]:
    """The metadata of LangSmith's current run, and the user of Google ADK's current call."""
    run = call_if_imported("langsmith.run_helpers", "get_current_run_tree")
    found = _prefixed("langsmith.metadata.", run.metadata) if run else {}
    user = getattr(
        call_if_imported("google.adk.telemetry._instrumentation", "inference_scope"), "user_id", None
    )
    return found | {"user_id": user} if user else found


def call_if_imported(module: str, function: str) -> Any:
    """The result of a function, or None if the application has not imported its module."""
    return getattr(sys.modules.get(module), function, lambda: None)()


def _prefixed(prefix: str, values: object) -> dict[str, object]:
    given: Mapping[str, object] = values if is_map(values) else {}
    # Metadata may hold an array, which has no truth value, and an id may be 0.
    return {f"{prefix}{name}": value for name, value in given.items() if value is not None}
