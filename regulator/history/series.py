"""Series, each of which is one combination of service, agent, provider, model, user and attributes."""

from collections.abc import Mapping
from typing import Final
from urllib.parse import unquote

from ..owner_keys import AGENT, MODEL, PROVIDER, SERVICE, USER

OTHER: Final = "other"
"""Stands for the values that a full day could not keep apart."""
FORGOTTEN: Final = "forgotten"

# A mark is stored like an attribute, but is no name to group by.
MARK: Final = "~"
UNDECIDED: Final = "~undecided"
"""The budget keys, between spaces, for which budgets have not counted the calls yet."""
APPROXIMATE: Final = "~approximate"
"""The spend was worked out from sessions that are older than the history."""
OVERFLOWED: Final = "~overflowed"

_ALWAYS: Final = (SERVICE, AGENT, PROVIDER, MODEL, USER)
_ESCAPES: Final = str.maketrans({"%": "%25", "|": "%7C", "=": "%3D"})


def series_key(names: Mapping[str, str]) -> str:
    """`service|agent|provider|model|user`, then `|name=value` for each attribute."""
    values = [names.get(name, "").translate(_ESCAPES) for name in _ALWAYS]
    attributes = [
        f"{name.translate(_ESCAPES)}={value.translate(_ESCAPES)}"
        for name, value in sorted(names.items())
        if value and name not in _ALWAYS
    ]
    return "|".join(values + attributes)


def series_names(key: str) -> dict[str, str]:
    """The reverse of `series_key`. A name with no value is left out."""
    parts = key.split("|")
    pairs = [*zip(_ALWAYS, parts, strict=False), *[part.split("=") for part in parts[len(_ALWAYS) :]]]
    if "%" not in key:
        return {name: value for name, value in pairs if value}
    return {unquote(name): unquote(value) for name, value in pairs if value}


def overflow_key(key: str, *, keep_model: bool) -> str:
    """The series that takes `key`'s spend once a day is full. Users and attributes give way first."""
    kept = (SERVICE, AGENT, PROVIDER, MODEL) if keep_model else ()
    names = {
        name: value if name in kept or name == APPROXIMATE else OTHER
        for name, value in series_names(key).items()
        if name != UNDECIDED
    }
    return series_key(names | {OVERFLOWED: "1"})
