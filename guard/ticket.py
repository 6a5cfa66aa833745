"""One call's standing with the engine, from its check to its settlement."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..regulator.admission import Admission, CallRequest, UnknownReservationError
from ..regulator.decisions import CircuitBreak, Continue, Decision
from ..regulator.events import Cost, Event
from .background import background, log
from .error import BrakeError
from .identity import Identity
from .link import Charge, HasRegulator, Link, LocalLink, RejectedError, UnreachableError
from .sidecar import SidecarClient

if TYPE_CHECKING:
    from ..regulator import Regulator

    Brake = Regulator | HasRegulator | SidecarClient | str

OFFLINE_CALLS = 20
ASSUMED_OUTPUT = 4096
"""The guess for an answer that was never seen and had no limit."""
Outcome = tuple[Cost, Sequence[Event]] | None
"""None where the call cost nothing."""

# By name, since the OpenAI client takes either of two HTTP libraries and other callers bring their own.
_NEVER_SENT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),
    *("LocalProtocolError", "ConnectionRefusedError", "ConnectTimeoutError", "EndpointConnectionError"),
}
_CUT_OFF = {
    *("RequestError", "APIConnectionError", "TimeoutError", "ConnectionError", "SSLError", "EndOfStream"),
    *("Timeout", "ReadTimeoutError", "ConnectionClosedError", "ChunkedEncodingError", "DeadlineExceeded"),
}


def may_have_cost(error: BaseException) -> bool:
    """Whether the model may have worked on a request that ended in this error."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    names = {kind.__name__ for link in chain for kind in type(link).__mro__}
    cancelled = not isinstance(error, Exception)
    return cancelled or (names.isdisjoint(_NEVER_SENT) and not names.isdisjoint(_CUT_OFF))


class Gate(NamedTuple):
    """What the calls of one guard have in common."""

    link: Link
    identity: Identity
    offline_calls: int

    @classmethod
    def of(
        cls,
        brake: Brake,
        session: object,
        user: object,
        attributes: Mapping[str, object] | None,
        offline_calls: int,
    ) -> Gate:
        if type(offline_calls) is not int or offline_calls < 0:
            raise ValueError(f"offline_calls must be a whole number, zero or more, not {offline_calls!r}")
        if isinstance(brake, str | SidecarClient):
            link = SidecarClient(brake) if isinstance(brake, str) else brake
        elif hasattr(brake, "regulator") or hasattr(brake, "settle"):
            link = LocalLink(brake)
        else:
            raise TypeError(
                f"brake must be a Regulator, a span processor or a sidecar's URL, not {type(brake).__name__}"
            )
        session, user = ("" if name is None else str(name) for name in (session, user))
        return cls(link, Identity(session, user, dict(attributes or {})), offline_calls)


class Ticket:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._background = background()
        self._open: list[bool] = []  # Popping is atomic, and needs no lock that a finaliser might meet.
        self._reservation: str | None = None
        self.decision: Decision = Continue()

    def open(self, **call: Any) -> Admission:
        """Ask the engine, given the fields of a `CallRequest` that tell of the call. Blocks."""
        link, identity, allowance = self._gate
        self._start = time.time_ns()
        self._request = CallRequest(**call, **identity.resolve(*link.identity_keys()))
        try:
            admission = link.check(self._request)
        except RejectedError as error:
            raise self._refusal("check_rejected", f"The call could not be checked: {error}.") from None
        except UnreachableError as error:
            if not self._background.borrow(link, allowance):
                raise self._refusal(
                    "regulator_unreachable",
                    f"The regulator is unreachable ({error}) and the {allowance} calls allowed without it "
                    "are used up. Bring it back, or raise offline_calls.",
                ) from None
            log.warning("the regulator is unreachable (%s), so a call goes ahead unchecked", error)
            admission = Admission(Continue(reason="unchecked"), None, self._request.model)
        else:
            if admission.reservation is None:
                raise BrakeError(admission.decision)
        self._reservation, self.decision = admission.reservation, admission.decision
        self._open.append(True)
        return admission

    async def open_off_loop(self, opening: Callable[[], None]) -> None:
        """Run `opening`, which calls `open`, on another thread."""
        self._background.start()
        future = self._background.run(opening)
        try:
            await asyncio.wrap_future(future)
        except BaseException:
            # If the task was cancelled, the check goes on without it and may yet reserve.
            future.add_done_callback(lambda _: self.end_later(None))
            raise

    def end(self, outcome: Outcome) -> None:
        """Settle or release, unless that is done already. Blocks, and never raises."""
        if send := self._claim(outcome):
            self._attempt(send)

    async def end_off_loop(self, outcome: Outcome, error: BaseException | None = None) -> None:
        if isinstance(error, GeneratorExit):
            self.end_later(outcome)  # The coroutine is being collected, and may not wait.
        elif send := self._claim(outcome):
            await asyncio.shield(asyncio.wrap_future(self._background.run(partial(self._attempt, send))))

    def end_later(self, outcome: Outcome) -> None:
        """Safe in a finaliser."""
        if send := self._claim(outcome):
            self._background.later(self._gate.link, send)

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def _claim(self, outcome: Outcome) -> Callable[[], None] | None:
        try:
            self._open.pop()
        except IndexError:
            return None
        charge = outcome and Charge(
            secrets.token_hex(8), self._request, *outcome, self._start, time.time_ns()
        )
        return partial(self._send, charge)

    def _attempt(self, send: Callable[[], None]) -> None:
        try:
            send()
        except UnreachableError:
            self._background.start()
            self._background.later(self._gate.link, send)

    def _send(self, charge: Charge | None) -> None:
        link = self._gate.link
        try:
            if charge:
                try:
                    self.decision = self._settle(charge)
                except RejectedError:
                    # Text past the sidecar's size limit must not take the money with it.
                    self.decision = self._settle(charge._replace(events=()))
            elif self._reservation:
                link.release(self._reservation)
        except UnreachableError:
            raise
        except Exception:
            # The caller has paid for an answer, and must get it.
            log.exception("a call could not be settled")
            return
        if self._reservation is None:
            self._background.repay(link)

    def _settle(self, charge: Charge) -> Decision:
        try:
            if self._reservation:
                return self._gate.link.settle(self._reservation, charge)
        except UnknownReservationError:
            log.warning("the regulator has forgotten a reservation, so its call is charged directly")
        return self._gate.link.charge(charge)

    def _refusal(self, reason: str, suggestion: str) -> BrakeError:
        request = self._request
        return BrakeError(
            CircuitBreak(
                reason,
                suggestion,
                session=request.session,
                trace_id=request.trace_id,
                span_id=request.span_id,
                time=self._start,
            )
        )
