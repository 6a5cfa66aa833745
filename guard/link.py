"""The way to an engine, and the one that is in this process."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..regulator.admission import Admission, CallRequest
from ..regulator.decisions import Decision
from ..regulator.events import Cost, Event
from ..regulator.stores.backend import StoreUnavailableError
from .identity import SESSION_KEYS, USER_KEYS

if TYPE_CHECKING:
    from ..regulator import Regulator


class UnreachableError(Exception):
    """The engine did not answer. A retry may help."""


class RejectedError(Exception):
    """The sidecar refused the request itself, so a retry cannot help."""


class Charge(NamedTuple):
    """A finished call."""

    call: str
    request: CallRequest
    cost: Cost
    events: Sequence[Event]
    start: int
    end: int


class Link(Protocol):
    """Each method blocks. Links to the same engine are equal."""

    def identity_keys(self) -> tuple[Sequence[str], Sequence[str]]:
        """The attributes that name the session and the user, unless the other side reads them itself."""
        ...

    def check(self, request: CallRequest) -> Admission: ...

    def settle(self, reservation: str, charge: Charge) -> Decision: ...

    def charge(self, charge: Charge) -> Decision:
        """Settle a call that has no reservation."""
        ...

    def release(self, reservation: str) -> None: ...


class HasRegulator(Protocol):
    @property
    def regulator(self) -> Regulator: ...


class LocalLink(NamedTuple):
    target: Regulator | HasRegulator

    def identity_keys(self) -> tuple[Sequence[str], Sequence[str]]:
        with self._engine() as engine:
            own = engine.config.identity
            return (*own.session, *SESSION_KEYS), (*own.user, *USER_KEYS)

    def check(self, request: CallRequest) -> Admission:
        with self._engine() as engine:
            return engine.check(request)

    def settle(self, reservation: str, charge: Charge) -> Decision:
        with self._engine() as engine:
            return engine.settle(reservation, charge.cost, charge.events)

    def charge(self, charge: Charge) -> Decision:
        with self._engine() as engine:
            return engine.charge(
                charge.call, charge.request, charge.cost, charge.events, start=charge.start, end=charge.end
            )

    def release(self, reservation: str) -> None:
        with self._engine() as engine:
            engine.release(reservation)

    @contextmanager
    def _engine(self) -> Generator[Regulator]:
        try:
            # Read each time: a processor then reports the spans that are open.
            yield getattr(self.target, "regulator", self.target)  # pyright: ignore[reportReturnType]
        except StoreUnavailableError as error:
            raise UnreachableError(str(error)) from None
