"""The settings of one guard, and what all guards of the same brake share."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from ..regulator.admission import CallRequest
from .advice import GivenAdvice
from .allowance import OfflineAllowance
from .background import Backlog
from .brake import BrakeClient, HasRegulator, LocalClient
from .sidecar import SidecarClient

if TYPE_CHECKING:
    from ..regulator import Regulator

    Brake = Regulator | HasRegulator | SidecarClient | str

_MAX_RUNNING = 10_000


@dataclass
class BrakeState:
    allowance: OfflineAllowance = field(default_factory=OfflineAllowance)
    backlog: Backlog = field(default_factory=Backlog)
    advice: GivenAdvice = field(default_factory=GivenAdvice)
    has_truncated: bool = False
    running_responses: dict[str, tuple[CallRequest, int]] = field(default_factory=dict[str, Any])
    """The check and the start of each recent call that the provider went on with in the background."""

    def note_running(self, response_id: str, request: CallRequest, start: int) -> None:
        if len(self.running_responses) >= _MAX_RUNNING:
            self.running_responses.clear()
        self.running_responses[response_id] = replace(request, turn=None), start


_of_sidecars: dict[SidecarClient, BrakeState] = {}
_of_regulators = weakref.WeakKeyDictionary[Any, BrakeState]()


class GuardOptions(NamedTuple):
    brake: BrakeClient
    state: BrakeState
    session: str
    user: str
    attributes: Mapping[str, object]
    offline_calls: int | None
    advise: bool


def guard_options(
    brake: Brake,
    session: object = None,
    user: object = None,
    attributes: Mapping[str, object] | None = None,
    offline_calls: int | None = None,
    advise: bool = False,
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
    session, user = ("" if name is None else str(name) for name in (session, user))
    return GuardOptions(client, state, session, user, dict(attributes or {}), offline_calls, advise)
