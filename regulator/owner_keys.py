"""The keys of a span's `names`, which say whose a call is: its session, user, agent and so on."""

from collections.abc import Iterable, Mapping
from typing import Final

SESSION: Final = "session"
USER: Final = "user"
SERVICE: Final = "service"
MODEL: Final = "model"
PROVIDER: Final = "provider"
AGENT: Final = "gen_ai.agent.name"
UNATTRIBUTED: Final = "unattributed"
"""Stands for the value of a name that a call does not have."""
DEFAULT_MODEL: Final = "spanbrake.default_model"
"""Among a span's names, the model of the calls beneath it that name none."""
FALLBACK_SESSION: Final = "spanbrake.fallback_session.id"
"""A name, and an attribute, for an id that a library may have made up for want of a session."""
NESTED_SESSION: Final = "spanbrake.nested_session"
"""Among a span's names, marks a session that may be a sub-agent's. A marked one above it overrules it."""
ASSUMED_KEYS: Final = "spanbrake.assumed_keys"
"""Among a span's names, lists those that it only took from its session. Any span above it overrules them."""
MARKS: Final = frozenset((NESTED_SESSION, ASSUMED_KEYS))
"""These say how a span's other names are to be taken, and name nothing themselves."""


def resolved(names: dict[str, str]) -> dict[str, str]:
    """The names as charges have them. The fallback session becomes the session where there is none."""
    if FALLBACK_SESSION in names or not MARKS.isdisjoint(names):
        names = {key: value for key, value in names.items() if key not in MARKS}
        if fallback := names.pop(FALLBACK_SESSION, None):
            names.setdefault(SESSION, fallback)
    return names


def is_nested(names: dict[str, str], key: str) -> bool:
    """Whether a library may have given this session to a sub-agent. Of such sessions the outermost counts."""
    return key in names and (key == FALLBACK_SESSION or (key == SESSION and NESTED_SESSION in names))


def names_beneath(outer: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """All that is named for a span, given all that is named for its parent."""
    names = outer | own
    for key in (SESSION, FALLBACK_SESSION):
        if is_nested(own, key) and is_nested(outer, key):
            names[key] = outer[key]
    if SESSION in own and not is_nested(own, SESSION):
        names.pop(NESTED_SESSION, None)
    return names


def first_given(attributes: Mapping[str, str], keys: Iterable[str]) -> str:
    """The value of the first of these attributes that has one."""
    return next(filter(None, map(attributes.get, keys)), "")
