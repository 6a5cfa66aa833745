"""Whose call it is: what the application said, else what the call's spans are going to say."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from opentelemetry import trace

from ..regulator.ids import bounded, id_text
from ..regulator.owner_keys import FALLBACK_SESSION, SESSION, USER, names_beneath, resolved
from ..semconv.dialects.mlflow import MLFLOW
from ..semconv.identity import Identity, identity_for
from ..semconv.values import unquoted
from .allowance import CallerKey
from .call_attributes import inherit, scalars
from .config_precedence import context_under, span_under
from .context_names import named_by_current_run, named_in_context
from .graph_runs import has_own_graph_run, track_graph_runs
from .langchain_names import named_by_langchain, track_langchain_configs
from .open_spans import (
    ancestors,
    current_span,
    langchain_step,
    resource_of,
    scope_of,
    span_above_call,
    track_open_spans,
)
from .options import GuardOptions
from .threads import origins, track_threads

_Attributes = Mapping[str, object]


def track_callers() -> None:
    """From now on, note the spans, LangChain configs, graph runs and threads that may say whose a call is."""
    track_open_spans()
    track_langchain_configs()
    track_graph_runs()
    track_threads()


class CallerNames(TypedDict):
    """The fields of a `CallRequest` that say whose it is. The engine fills blank ones from the trace."""

    session: str
    user: str
    service: str
    attributes: dict[str, str]
    trace_id: str
    span_id: str


class CallOwner(NamedTuple):
    """What the brake is told of a caller, and the key under which this process remembers it."""

    names: CallerNames
    key: CallerKey


def find_owner(options: GuardOptions, end_user: str = "") -> CallOwner:
    """Read the arguments, the context, the thread's origins, the resource, and last the request's user."""
    config = options.brake.config
    identity = (
        identity_for(tuple(config.identity.session), tuple(config.identity.user))
        if config
        else identity_for()
    )
    span, attributes = _read_context(identity, options.attributes)
    outer_run = _inherit_from_origins(attributes, identity)
    if resource := resource_of(span):
        inherit(attributes, scalars(resource, identity), identity)
    named = identity.read(attributes) or {}
    if USER not in named and (user := attributes.get("user_id") or end_user):
        named[USER] = attributes["user.id"] = bounded(user)
    key = (options.session or resolved(named).get(SESSION, ""), options.user or named.get(USER, ""))
    ids = span_above_call(span).get_span_context()
    if (
        not key[0]
        and (step := outer_run or langchain_step())
        and (trace_id := step.get_span_context().trace_id) not in (0, ids.trace_id)
    ):
        # A span that starts inside a LangChain step has a trace of its own, yet belongs to the step's run.
        attributes[FALLBACK_SESSION] = trace.format_trace_id(trace_id)
    names: CallerNames = {
        # A sidecar may have identity keys of its own, so it reads the attributes itself.
        "session": options.session or (named.get(SESSION, "") if config else ""),
        "user": key[1] if config else options.user,
        "service": attributes.get("service.name", ""),
        "attributes": attributes,
        "trace_id": trace.format_trace_id(ids.trace_id) if ids.is_valid else "",
        "span_id": trace.format_span_id(ids.span_id) if ids.is_valid else "",
    }
    return CallOwner(names, key)


def _read_context(identity: Identity, given: _Attributes) -> tuple[Any, dict[str, str]]:
    """The current span, and what is named by `given`, that span, the context, and the spans above it."""
    span, configs = current_span(), named_by_langchain()
    spans, of_run = [span, *ancestors(span)], scalars(configs.values, identity) if configs.values else {}
    near, upwards = named_in_context(), _attributes_upwards(spans, identity)
    if of_run:
        # Nothing notes when the keys inside a value called `metadata` were given, so they overrule nothing.
        dated = {key: value for key, value in of_run.items() if key in configs.since}
        near = context_under(configs, dated, near, identity)
        upwards = [span_under(configs, dated, *each, identity) for each in zip(spans, upwards, strict=True)]
        if span.get_span_context() != trace.get_current_span().get_span_context():
            # OpenInference names a LangChain run's spans by the thread, but only as they end.
            near |= of_run
    attributes = scalars({**near, **upwards[0]}, identity)
    attributes |= {key: id_text(value) for key, value in given.items()}
    for above in filter(None, upwards[1:]):
        inherit(attributes, scalars(above, identity), identity)
    if of_run:
        inherit(attributes, of_run, identity)
    if of_library := named_by_current_run():
        inherit(attributes, scalars(of_library, identity), identity)
    return span, attributes


def _inherit_from_origins(attributes: dict[str, str], identity: Identity) -> Any:
    """Add what the code that gave this thread its work names. Returns its span, if it is in a graph's run."""
    outer_run = None
    for origin in origins():
        span, in_graph = origin.run(lambda: (current_span(), has_own_graph_run()))
        if origin.is_job or in_graph or span.is_recording():
            inherit(attributes, origin.run(lambda: _read_context(identity, {})[1]), identity)
            outer_run = span if in_graph and span.get_span_context().is_valid else outer_run
    return outer_run


def _attributes_of(holder: object) -> _Attributes:
    """The API's spans are write-only; the SDK's can be read. MLflow writes each value as JSON."""
    attributes: _Attributes = getattr(holder, "attributes", None) or {}
    if MLFLOW.markers[0] not in attributes:
        return attributes
    return {key: unquoted(str(value)) for key, value in attributes.items() if not key.startswith("mlflow.")}


def _attributes_upwards(spans: list[object], identity: Identity) -> list[_Attributes]:
    """The attributes of a span and of those above it, nearest first.

    A sub-agent's session is left out where its caller's overrules it.
    """
    found, named = [_attributes_of(each) for each in spans], dict[str, str]()
    if any(scope_of(each).startswith(identity.nesting_scopes) for each in spans):
        for place, attributes in reversed(list(enumerate(found))):
            own = identity.read(attributes, scope_of(spans[place])) or {}
            named = names_beneath(named, own)
            if SESSION in own and own[SESSION] != named[SESSION]:
                found[place] = {
                    key: attributes[key] for key in attributes if key not in identity.session_keys
                }
    return found
