"""Where a LangChain config and a span or the context give a key different values, the later one decides.

A worker that was started inside one tenant's request keeps that request's span and context for good.
"""

from collections.abc import Mapping

from ..regulator.ids import id_text
from ..regulator.owner_keys import SESSION, USER
from ..semconv.identity import Identity
from .call_attributes import with_metadata
from .langchain_config import ConfigNames
from .open_spans import named_at_start

_Attributes = Mapping[str, object]

_OWNER_KEYS = {"session.id": SESSION, "user.id": USER, "user_id": USER}


def span_under(
    configs: ConfigNames, of_run: Mapping[str, str], span: object, attributes: _Attributes, identity: Identity
) -> _Attributes:
    """A span's attributes, less those that a later config overrules. `of_run` has the configs' names as text.

    A span's session covers the graphs that start while it is open, or a sub-agent would escape its cap.
    """
    attributes = with_metadata(attributes, identity)
    if overruled := _differing(of_run, attributes, identity):
        earlier = named_at_start(span)
        overruled = [key for key in overruled if earlier.get(key) is not configs.values[key]]
    if end := getattr(span, "end_time", None):
        for key, name in _OWNER_KEYS.items():
            if key in of_run and end < configs.since[key].time:
                overruled += identity.ranked[name]
    return {key: attributes[key] for key in attributes if key not in overruled} if overruled else attributes


def context_under(
    configs: ConfigNames, of_run: Mapping[str, str], named: _Attributes, identity: Identity
) -> dict[str, object]:
    """What the context names, less what a later config overrules."""
    named = with_metadata(named, identity)
    overruled = [
        key
        for key in _differing(of_run, named, identity)
        if with_metadata(configs.since[key].named, identity).get(key) == named[key]
    ]
    return {key: named[key] for key in named if key not in overruled}


def _differing(of_run: Mapping[str, str], attributes: _Attributes, identity: Identity) -> list[str]:
    shared = (key for key in of_run if key in attributes and key not in identity.session_keys)
    return [key for key in shared if id_text(attributes[key]) != of_run[key]]
