"""The span that a call is made in, and those above it."""

import functools
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from opentelemetry import trace

from ..semconv.dialects.anthropic import ANTHROPIC_SDK
from ..semconv.names import REFUSED
from .context_names import call_if_imported
from .langchain_names import langchain_config, names_under, runnable_call
from .threads import origins

_MAX_DEPTH = 64
_MAY_HOLD_A_KEY = re.compile(r"header|(^|\.)(url|dsn|connection_string)(\.|$)|^process\.command")
_latest_resource: list[tuple[object, dict[str, Any]]] = [(None, {})]
_LANGCHAIN = "openinference.instrumentation.langchain"
_CONFIGS = "_spanbrake_configs"
_by_id = weakref.WeakValueDictionary[int, Any]()


@functools.cache
def track_open_spans() -> None:
    """From now on, note each span in the process as it starts, since a span knows only its parent's id."""
    from opentelemetry.sdk.trace import Span

    start = Span.start

    @functools.wraps(start)
    def noting_start(self: Any, *args: Any, **kwargs: Any) -> None:
        _by_id[self.context.span_id] = self
        call, config = runnable_call.get(), langchain_config()
        if call or config:
            setattr(self, _CONFIGS, (call, config))
        if call and not call.span_id and scope_of(self) == _LANGCHAIN:
            call.span_id = self.context.span_id
        start(self, *args, **kwargs)

    Span.start = noting_start


def named_at_start(span: object) -> Mapping[str, object]:
    """What LangChain's configs named where a span began."""
    noted = getattr(span, _CONFIGS, None)
    return names_under(*noted).values if noted else {}


def langchain_step() -> Any:
    """OpenInference's span for the current step of a LangChain run, if any. It is never made current."""
    if not (tracing := sys.modules.get(_LANGCHAIN)):
        return None
    if langchain_config() and tracing.LangChainInstrumentor().is_instrumented_by_opentelemetry:
        return tracing.get_current_span()
    # A model that is called by itself is in no run, and its span has just begun.
    span = _by_id.get(call.span_id) if (call := runnable_call.get()) else None
    return span if span and span.is_recording() else None


def crewai_run() -> str:
    """The id of the CrewAI kickoff that this code is part of. It is empty outside one."""

    def read() -> str:
        return call_if_imported("crewai.execution", "get_execution_uuid") or ""

    return read() or next(filter(None, (origin.run(read) for origin in origins() if origin.is_job)), "")


def current_span() -> Any:
    """The current span, or the LangChain step if that began later."""
    span: Any = trace.get_current_span()
    if span is trace.INVALID_SPAN:
        # By default, MLflow keeps its spans out of OpenTelemetry's context.
        span = call_if_imported("mlflow.tracing.provider", "get_current_otel_span") or span
    if not span.is_recording():
        # With no global provider, a library's span is an empty one that only repeats its parent's ids.
        # Where MLflow could not start a span, it has no ids at all.
        span = _by_id.get(ids.span_id, span) if (ids := span.get_span_context()) else trace.INVALID_SPAN
    latest = span
    if (step := langchain_step()) is None:
        return span
    # Anthropic's client traces itself, away from the step. Its span is paired by the response's id.
    if scope_of(span).startswith(ANTHROPIC_SDK.scopes):
        latest = next(ancestors(span), None)
    return step if getattr(step, "start_time", 0) > getattr(latest, "start_time", 0) else span


def span_above_call(current: Any) -> Any:
    """The span beneath which the ledger is to look for the call's own span.

    A span that the application starts in a LangChain step may begin a trace. OpenInference keeps the call in
    the step's trace, where it would pass for a second call if the two traces name different owners.
    """
    if (call := runnable_call.get()) and call.is_model and call.span_id and (step := langchain_step()):
        is_apart = step.get_span_context().trace_id != current.get_span_context().trace_id
        return step if is_apart and not is_alone_in_trace() else current
    return current


def mark_unsent() -> None:
    """Mark the spans of a call that was refused, or was cancelled before it was sent.

    They would pass for a failed call's, as that of Anthropic's client does not even name our error.
    """
    for span in (trace.get_current_span(), current_span()):
        if span.is_recording():
            span.set_attribute(REFUSED, True)


def scope_of(span: Any) -> str:
    """The name of the library that made a span. The API's own spans have none."""
    return getattr(getattr(span, "instrumentation_scope", None), "name", "")


def is_alone_in_trace() -> bool:
    """Whether a call made now has no trace, or only the one that its own spans have started."""
    span = current_span()
    if not span.get_span_context().is_valid:
        return True
    if not _is_of_a_call(span):
        return False
    spans = [span, *ancestors(span)]
    return all(map(_is_of_a_call, spans[1:])) and spans[-1].parent is None


def _is_of_a_call(span: Any) -> bool:
    """OpenInference names the model only as its span ends."""
    attributes: Mapping[str, object] = getattr(span, "attributes", None) or {}
    return "gen_ai.request.model" in attributes or attributes.get("openinference.span.kind") == "LLM"


def resource_of(span: Any) -> dict[str, Any]:
    """The short attributes of a span's resource, else of the global provider's. Do not change them."""
    resource = getattr(span, "resource", None) or getattr(trace.get_tracer_provider(), "resource", None)
    known, short = _latest_resource[0]
    if resource is not known:
        attributes: dict[str, Any] = dict(resource.attributes) if resource else {}
        scalars = (pair for pair in attributes.items() if isinstance(pair[1], str | int | float))
        safe = (pair for pair in scalars if not _MAY_HOLD_A_KEY.search(pair[0]))
        short = dict(islice((pair for pair in safe if len(f"{pair[0]}{pair[1]}") <= 1024), 128))
        _latest_resource[0] = (resource, short)
    return short


def ancestors(span: Any) -> Iterator[Any]:
    """The spans above this one that are still in use, nearest first."""
    for _ in range(_MAX_DEPTH):
        parent = getattr(span, "parent", None)
        if parent is None or (span := _by_id.get(parent.span_id)) is None:
            return
        yield span
