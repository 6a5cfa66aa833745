"""Asking before a model call."""

from msgspec import Struct

from .decisions import AnyDecision
from .events import TurnStart, Usage


class CallRequest(Struct, frozen=True, kw_only=True):
    """A model call that is about to be made."""

    model: str
    input_tokens: int
    max_output_tokens: int | None = None
    session: str = ""
    user: str = ""
    service: str = ""
    provider: str = ""
    attributes: dict[str, str] = {}
    trace_id: str = ""
    span_id: str = ""
    """The span that is current as the call is made."""
    turn: TurnStart | None = None
    """The user's latest message. A refused call makes no span, so a new turn is reported here."""
    min_input_tokens: int | None = None
    """The part of the prompt that `truncate` cannot drop."""

    def __post_init__(self) -> None:
        Usage(self.input_tokens, self.max_output_tokens or 0)


class Admission(Struct, frozen=True):
    decision: AnyDecision
    reservation: str | None
    """None where the call is refused."""
    model: str
    """The model to call, which `degrade_model` changes."""
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    """With `max_input_tokens`, set where the call must be truncated to fit."""


class UnknownReservationError(KeyError):
    """The reservation was never made, or is older than the store remembers."""
