"""Asking before a model call."""

import os
import re
from decimal import Decimal
from typing import Final

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from .config.budgets import Unit
from .decisions import AnyDecision
from .events import TurnStart, Usage

_RESERVED_CALL = re.compile("reservation:([0-9a-f]{32})")
RETRIEVED: Final = "retrieved:"
"""Begins the id of a call that may be reported from any trace, such as a background response."""
RETRIEVABLE_SECONDS: Final = 30 * 86400
"""For how long after its start such a call may be reported."""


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
    min_output_tokens: int | None = None
    """Given where the output limit may be lowered, this far at most, to fit the budgets."""
    limit_output_below: int | None = None
    """A long answer. The output limit may be added or lowered below this only if no more is unspent."""
    longest_output_tokens: int | None = None
    """Given where a request with no output limit is to hold room for an answer of up to this length."""
    may_wait: bool = False
    """The caller asks again if the answer has calls to `wait_for`."""
    waited: float = 0.0
    """For how many seconds it has been asking again. Later calls leave room for the longest wait."""
    host: str = ""
    """The server that will be called, which may have prices of its own."""
    deployment: bool = False
    """`model` is a name that always stands for the same model, so replies may tell its price."""
    service_tier: str = ""
    unknown_size: bool = False
    """The provider adds input that `input_tokens` leaves out, such as a stored thread or a document."""
    cache_seconds: int = 0
    """For how long the prompt is to be cached, if at all. Its input is then reserved as a cache write."""
    reservation: str = ""
    """32 random hex digits to name the reservation, so that it can be released if the answer is lost."""

    def __post_init__(self) -> None:
        Usage(self.input_tokens, self.max_output_tokens or 0)
        if len(self.reservation) not in (0, 32):
            raise ValueError(f"reservation must be 32 random hex digits, not {self.reservation!r}")

    def reservation_name(self) -> str:
        """The name that the caller gave the reservation, or else a new one."""
        return self.reservation or os.urandom(16).hex()


def name_of_call(call: str) -> str:
    """The name under which `charge` books a caller's id. A reservation of that name is the same call."""
    named = _RESERVED_CALL.fullmatch(call)
    return named[1] if named else xxh3_128_hexdigest(call.removeprefix(RETRIEVED).encode(errors="replace"))


def short_name(reservation: str) -> str:
    """Enough of a reservation's name for its caller to know it by, and too little to release it."""
    return reservation[:12]


def call_with_name(name: str) -> str:
    """The id of a call whose `name_of_call` is this reservation, for a caller that chose the name itself."""
    return f"reservation:{name}"


class Cap(Struct, frozen=True, gc=False):
    """An enforcing budget, as it stands for one call. Amounts are in its unit."""

    budget: str
    per: str
    where: dict[str, list[str]]
    unit: Unit
    fresh: Decimal
    """The cap of a key that has spent nothing and has no limit of its own."""
    key: str | None
    """None where the budget does not cover the call."""
    left: Decimal
    """What the key has left, after the call's reservation if it got one."""
    exceeded: bool
    """The call did not fit as it was asked for."""
    exempt: bool
    """The budget degrades, and lets this model go on beyond the cap."""


class Caps(Struct, frozen=True, gc=False):
    """What a guard needs to keep calls within their budgets while it cannot ask."""

    budgets: tuple[Cap, ...]
    """Every enforcing budget, except those that are per request."""
    names: dict[str, str]
    """What the keys were worked out from, with whatever the call's trace and session added."""
    model: str
    """The model that `names` and `exempt` are about, which is a cheaper one where the call was degraded."""
    canonical_model: str
    identity: dict[str, list[str]]
    """For `session` and `user`, the configured attributes that name them."""
    reserved_usd: Decimal | None = None
    """The worst case of the call. None where it was refused, or `budgets` is empty."""
    output_to_input: float | None = None
    """The price of an output token over that of an input token, by which to scale `reserved_usd`."""


class Admission(Struct, frozen=True):
    """The answer to a `CallRequest`."""

    decision: AnyDecision
    reservation: str | None
    """None where the call is refused, or must wait."""
    model: str
    """The model to call, which `degrade_model` changes."""
    max_input_tokens: int | None = None
    """Set where the call must be truncated to fit."""
    max_output_tokens: int | None = None
    """Set where the call is truncated, or its output limit alone is lowered or added."""
    advice: tuple[AnyDecision, ...] = ()
    """What the model should hear: a loop warning, an enforcing budget's alert, remembered corrections."""
    caps: Caps | None = None
    """Also given with a refusal."""
    wait_for: tuple[str, ...] = ()
    """The `short_name` of each reservation that is in the call's way. Nothing is decided or reserved yet."""


class UnknownReservationError(KeyError):
    """The reservation was never made, or is older than the store remembers."""
