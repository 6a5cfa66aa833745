"""The settings of one guard."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..regulator.ids import id_text
from .brake import BrakeClient, HasRegulator, LocalClient
from .brake_state import BrakeState
from .sidecar import SidecarClient

if TYPE_CHECKING:
    from ..regulator import Regulator

    Brake = Regulator | HasRegulator | SidecarClient | str

_of_sidecars: dict[SidecarClient, BrakeState] = {}
_of_regulators = weakref.WeakKeyDictionary[Any, BrakeState]()


class GuardOptions(NamedTuple):
    """The arguments of one guard, with the client of its brake."""

    brake: BrakeClient
    state: BrakeState
    session: str
    user: str
    attributes: Mapping[str, object]
    offline_calls: int | None
    advise: bool
    cache_prompts: bool


def guard_options(
    brake: Brake,
    session: object = None,
    user: object = None,
    attributes: Mapping[str, object] | None = None,
    offline_calls: int | None = None,
    advise: bool = False,
    cache_prompts: bool = False,
) -> GuardOptions:
    """The arguments of `guard` and its like, checked."""
    if offline_calls is not None and (type(offline_calls) is not int or offline_calls < 0):
        raise ValueError(f"offline_calls must be a whole number, zero or more, not {offline_calls!r}")
    regulator: Any = getattr(brake, "regulator", brake)
    if isinstance(brake, str | SidecarClient):
        client = SidecarClient(brake) if isinstance(brake, str) else brake
        state = _of_sidecars.get(client) or _of_sidecars.setdefault(client, BrakeState())
    elif hasattr(regulator, "settle"):
        client = LocalClient(regulator)
        state = _of_regulators.get(regulator) or _of_regulators.setdefault(regulator, BrakeState())
    else:
        raise TypeError(
            f"brake must be a Regulator, a span processor or a sidecar's URL, not {type(brake).__name__}"
        )
    session, user = ("" if name is None else id_text(name) for name in (session, user))
    given = {key: value for key, value in (attributes or {}).items() if value is not None}
    return GuardOptions(client, state, session, user, given, offline_calls, advise, cache_prompts)
