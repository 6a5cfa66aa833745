"""What the ledger returns."""

from collections.abc import Sequence

from msgspec import Struct

from ..events import Cost, Event
from ..updates import CostUpdate
from .records import SpanRecord, ToolCharge, TraceRecord

Charge = CostUpdate | ToolCharge


class SessionMerge(Struct, frozen=True, gc=False):
    """A trace that was its own, provisional session turns out to belong to another."""

    provisional: str
    session: str
    named: bool
    user: str
    trace: str = ""
    """Set where the session that is left is this trace's fallback, which other traces may share."""


class LedgerEntry(Struct, gc=False):
    """What one observation changed. Merges come first, then corrections, events and charges."""

    index: int
    """The observation's place in its batch."""
    given: SpanRecord
    """What it reported."""
    span: SpanRecord
    """The stored record of its span, which may have come before it."""
    trace: TraceRecord
    events: Sequence[Event] = ()
    """Those that no other report of the call has given."""
    new: bool = True
    """False for a resend."""
    session: str = ""
    names: dict[str, str] | None = None
    """With `session`, whose the events and the charges are. None if the span has neither."""
    call: Cost | None = None
    """The model call, if the detectors have not heard of it."""
    charges: tuple[Charge, ...] = ()
    """For a call that had not been charged before."""
    corrections: tuple[Charge, ...] = ()
    """Withdrawals of earlier charges, and the charges that replace them."""
    merges: tuple[SessionMerge, ...] = ()
