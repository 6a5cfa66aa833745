"""Where one call has several reports, only one of them passes each event on and shows the cost."""

from collections.abc import Sequence

from ..events import TurnStart
from ..owner_keys import SESSION
from .entries import LedgerEntry
from .from_observations import EVENT_KINDS, MODEL_CALL
from .records import SpanRecord


def leave_out_known(entry: LedgerEntry, duplicates: Sequence[SpanRecord], *, logged: bool) -> None:
    """Keep only the kinds of event that no other report of the call has given the detectors."""
    span = entry.span
    known = span.reported if logged else span.logs.reported if span.logs else 0
    for other in duplicates:
        kinds = other.reported | (other.logs.reported if other.logs else 0)
        kinds |= EVENT_KINDS[TurnStart] if other.prompt else 0  # The guard's check showed it.
        known |= kinds if other.trace == span.trace or other.match else kinds & ~MODEL_CALL
    entry.events = [event for event in entry.events if not EVENT_KINDS.get(type(event), 0) & known]
    kinds = 0
    for event in entry.events:
        kinds |= EVENT_KINDS.get(type(event), 0)
    if logged and span.logs:
        span.logs.reported |= kinds
        return
    call = span.cost if span.cost and span.cost.operation != "agent" and not known & MODEL_CALL else None
    span.reported |= kinds | MODEL_CALL if call else kinds
    # A provider's SDK that reports from a trace of its own adds nothing to the call.
    if (
        entry.events
        or SESSION in (span.owner or ())
        or all(other.trace == span.trace for other in duplicates)
    ):
        entry.call = call


def cost_to_show(span: SpanRecord, duplicates: Sequence[SpanRecord]) -> int | None:
    """One span of each call shows its cost, so that a sum over spans is right."""
    charge = span.charge
    for other in duplicates:
        if other.source != "span":
            charge = other.charge or charge
        elif other.shown_pico is not None:
            return None
    return (charge and charge.pico) or None
