"""The attributes that a check is sent with, merged from the places around a call."""

from collections.abc import Mapping
from enum import Enum
from uuid import UUID

from ..regulator.ids import id_text
from ..regulator.owner_keys import FALLBACK_SESSION
from ..semconv.dialects.langfuse import JSON_METADATA
from ..semconv.dialects.openinference import OPENINFERENCE
from ..semconv.identity import Identity
from ..semconv.values import is_map, parse, unquoted

_Attributes = Mapping[str, object]

_LEFT_OUT = (
    *("gen_ai.input", "gen_ai.output", "gen_ai.prompt", "gen_ai.system_", "gen_ai.tool."),
    *("llm.", "input.", "output.", "traceloop.entity.", "telemetry.sdk."),
    *("mlflow.", "langfuse.observation."),
)
"""Text that may be private, and what no budget is kept by."""
_METADATA = OPENINFERENCE.metadata
_MAX_ATTRIBUTES = 128
_MAX_CHARS = 1024


def scalars(attributes: _Attributes, identity: Identity) -> dict[str, str]:
    """Any of these may be a budget's key, and a sidecar's budgets are not known here."""
    found: dict[str, str] = {}
    attributes = with_metadata(attributes, identity)
    for key, value in attributes.items():
        wanted = key in identity.keys or (len(found) < _MAX_ATTRIBUTES and not key.startswith(_LEFT_OUT))
        is_plain = wanted and (isinstance(value, str | int | float) or _is_an_id(key, value))
        if is_plain and len(key) + len(text := id_text(value)) <= _MAX_CHARS:
            found[key] = unquoted(text) if key.startswith(JSON_METADATA) else text
    return found | identity.fallback(attributes)


def with_metadata(attributes: _Attributes, identity: Identity) -> _Attributes:
    """OpenInference's metadata in place of its JSON text. As on a span, it names anything but the session."""
    if _METADATA not in attributes or not is_map(metadata := parse(attributes[_METADATA])):
        return attributes
    own = {key: value for key, value in attributes.items() if key != _METADATA}
    return own | {
        key: metadata[key] for key in metadata if key not in own and key not in identity.session_keys
    }


def _is_an_id(key: str, value: object) -> bool:
    """Such as a UUID. An object with no text of its own shows its address, which differs for each request."""
    is_named = key.endswith((".id", "_id")) or isinstance(value, UUID | Enum)
    return is_named and type(value).__str__ is not object.__str__


def inherit(attributes: dict[str, str], farther: dict[str, str], identity: Identity) -> None:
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
