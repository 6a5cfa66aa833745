"""Whose call it is: what the application said, else what the call's spans are going to say."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple, TypedDict, cast
from uuid import UUID

from opentelemetry import baggage, context, trace

from ..regulator.ids import bounded, id_text
from ..regulator.owner_keys import FALLBACK_SESSION, SESSION, USER, names_beneath, resolved
from ..semconv.dialects.openinference import OPENINFERENCE
from ..semconv.identity import Identity, identity_for
from ..semconv.values import is_map, parse
from .allowance import CallerKey
from .graph_runs import has_own_graph_run, track_graph_runs
from .langchain_names import named_by_langchain, track_langchain_configs
from .open_spans import ancestors, current_span, langchain_step, resource_of, scope_of, track_open_spans
from .options import GuardOptions
from .threads import origins, track_threads

_Attributes = Mapping[str, object]

_LEFT_OUT = (
    *("gen_ai.input", "gen_ai.output", "gen_ai.prompt", "gen_ai.system_", "gen_ai.tool."),
    *("llm.", "input.", "output.", "traceloop.entity.", "telemetry.sdk."),
)
"""Text that may be private, and what no budget is kept by."""
_METADATA = OPENINFERENCE.metadata
_MAX_ATTRIBUTES = 128
_MAX_CHARS = 1024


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
        _inherit(attributes, _scalars(resource, identity), identity)
    named = identity.read(attributes) or {}
    if USER not in named and (user := attributes.get("user_id") or end_user):
        named[USER] = attributes["user.id"] = bounded(user)
    key = (options.session or resolved(named).get(SESSION, ""), options.user or named.get(USER, ""))
    ids = span.get_span_context()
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
    span, of_run = current_span(), named_by_langchain()
    near = _named_in_context()
    if of_run and span.get_span_context() != trace.get_current_span().get_span_context():
        near |= of_run  # OpenInference names a LangChain run's spans by the thread, but only as they end.
    own, *above = _attributes_upwards(span, identity)
    attributes = _scalars({**near, **own}, identity)
    attributes |= {key: id_text(value) for key, value in given.items()}
    for farther in (*above, of_run):
        if farther:
            _inherit(attributes, _scalars(farther, identity), identity)
    return span, attributes


def _inherit_from_origins(attributes: dict[str, str], identity: Identity) -> Any:
    """Add what the code that gave this thread its work names. Returns its span, if it is in a graph's run."""
    outer_run = None
    for origin in origins():
        span, in_graph = origin.run(lambda: (current_span(), has_own_graph_run()))
        if origin.is_job or in_graph or span.is_recording():
            _inherit(attributes, origin.run(lambda: _read_context(identity, {})[1]), identity)
            outer_run = span if in_graph and span.get_span_context().is_valid else outer_run
    return outer_run


def _attributes_of(holder: object) -> _Attributes:
    """The API's spans are write-only; the SDK's can be read."""
    return getattr(holder, "attributes", None) or {}


def _attributes_upwards(span: object, identity: Identity) -> list[_Attributes]:
    """The attributes of a span and of those above it, nearest first.

    A sub-agent's session is left out where its caller's overrules it.
    """
    spans = [span, *ancestors(span)]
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


def _named_in_context() -> dict[str, object]:
    """Baggage, and what OpenInference's `using_attributes` and OpenLLMetry's association properties set."""
    current = context.get_current()
    found = {key: current[key] for key in ("session.id", "user.id", _METADATA) if current.get(key)}
    if isinstance(properties := current.get("association_properties"), dict):
        for name, value in cast("dict[str, object]", properties).items():
            found |= {f"traceloop.association.properties.{name}": value} if value else {}
    return {**baggage.get_all(current), **found}


def _scalars(attributes: _Attributes, identity: Identity) -> dict[str, str]:
    """Any of these may be a budget's key, and a sidecar's budgets are not known here."""
    found: dict[str, str] = {}
    if _METADATA in attributes:
        attributes = _with_metadata(attributes, identity)
    for key, value in attributes.items():
        wanted = key in identity.keys or (len(found) < _MAX_ATTRIBUTES and not key.startswith(_LEFT_OUT))
        is_plain = wanted and (isinstance(value, str | int | float) or _is_an_id(key, value))
        if is_plain and len(key) + len(text := id_text(value)) <= _MAX_CHARS:
            found[key] = text
    return found | identity.fallback(attributes)


def _with_metadata(attributes: _Attributes, identity: Identity) -> _Attributes:
    """OpenInference's metadata in place of its JSON text. As on a span, it names anything but the session."""
    if not is_map(metadata := parse(attributes[_METADATA])):
        return attributes
    own = {key: value for key, value in attributes.items() if key != _METADATA}
    return own | {
        key: metadata[key] for key in metadata if key not in own and key not in identity.session_keys
    }


def _is_an_id(key: str, value: object) -> bool:
    """Such as a UUID. An object with no text of its own shows its address, which differs for each request."""
    is_named = key.endswith((".id", "_id")) or isinstance(value, UUID | Enum)
    return is_named and type(value).__str__ is not object.__str__


def _inherit(attributes: dict[str, str], farther: dict[str, str], identity: Identity) -> None:
    """The nearest span that names a session or a user decides, but the farthest for a made-up session."""
    fallback, nearer = farther.get(FALLBACK_SESSION), attributes.get(FALLBACK_SESSION)
    if fallback and nearer and fallback != nearer:
        # A sub-agent has made up an id of its own, by which it would escape its caller's cap.
        for key in [key for key, value in attributes.items() if value == nearer]:
            del attributes[key]
    named = identity.read(attributes) or {}
    for key, value in farther.items():
        if value == fallback and key != FALLBACK_SESSION:
            continue  # It only repeats the fallback session, which must not pass for a named one.
        if key in identity.keys:
            if (names := identity.read({key: value})) and named.keys().isdisjoint(names):
                attributes[key] = value
        elif len(attributes) < _MAX_ATTRIBUTES:
            attributes.setdefault(key, value)
