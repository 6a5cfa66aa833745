"""What the guard needs of a brake, and the client of one that is in this process."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..regulator.admission import Admission, CallRequest
from ..regulator.config import Config
from ..regulator.decisions import Decision
from ..regulator.events import Cost, Event
from ..regulator.stores import StoreUnavailableError

if TYPE_CHECKING:
    from ..regulator import Regulator


class UnreachableError(Exception):
    """The sidecar did not answer. A retry may help."""


class RejectedError(Exception):
    """The sidecar refused the request itself, so a retry cannot help."""

    def __init__(self, message: str, status: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause
        """The `error` of the reply, or "" if what answered is not the decision API."""


OUTAGE_ERRORS = (UnreachableError, StoreUnavailableError)


class FinishedCall(NamedTuple):
    """What was asked for a call and what came of it. Times are in nanoseconds since the epoch."""

    id: str
    request: CallRequest
    cost: Cost
    events: Sequence[Event]
    start: int
    end: int


class BrakeClient(Protocol):
    """Each method blocks, and may raise one of `OUTAGE_ERRORS`."""

    @property
    def config(self) -> Config | None:
        """None where only the other side knows it."""
        ...

    @property
    def may_be_capped(self) -> bool:
        """False only where the brake is known to have no budget."""
        ...

    @property
    def journals(self) -> Path | None:
        """Where settlements wait out an outage. None for a brake that ends with the process."""
        ...

    def check(self, request: CallRequest) -> Admission: ...

    def settle(self, reservation: str, call: FinishedCall) -> Decision: ...

    def charge(self, call: FinishedCall) -> Decision:
        """Settle a call that has no reservation."""
        ...

    def release(self, reservation: str) -> None: ...


class HasRegulator(Protocol):
    """A span processor, which this package may not import."""

    @property
    def regulator(self) -> Regulator: ...


class LocalClient(NamedTuple):
    """The `BrakeClient` of a regulator in this process."""

    regulator: Regulator

    @property
    def config(self) -> Config:
        return self.regulator.config

    @property
    def may_be_capped(self) -> bool:
        return self.regulator.may_have_budgets

    @property
    def journals(self) -> Path | None:
        return folder / "settlements" if (folder := self.regulator.journals) else None

    def check(self, request: CallRequest) -> Admission:
        return self.regulator.check(request)

    def settle(self, reservation: str, call: FinishedCall) -> Decision:
        return self.regulator.settle(reservation, call.cost, call.events)

    def charge(self, call: FinishedCall) -> Decision:
        return self.regulator.charge(
            call.id, call.request, call.cost, call.events, start=call.start, end=call.end
        )

    def release(self, reservation: str) -> None:
        self.regulator.release(reservation)
