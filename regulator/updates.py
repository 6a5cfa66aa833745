"""What subscribers hear, once the store has committed it."""

from decimal import Decimal
from typing import Literal

from msgspec import Struct

from .decisions import AnyDecision
from .events import Usage
from .money import to_usd


class CostUpdate(Struct, frozen=True, gc=False):
    """A charge, or with `sign` -1 the withdrawal of one that a later report corrected or moved."""

    sign: int
    call: str
    """The same in a charge and in its withdrawal."""
    session: str
    user: str
    service: str
    provider: str
    model: str
    usage: Usage
    pico: int
    """The cost in picodollars; 0 for an unpriced or unmetered call."""
    estimated_pico: int
    """What budgets were charged in place of an unknown cost."""
    saved_pico: int
    """What the cache reads would have cost on top at the full input price."""
    calls: int
    """0 for an agent's usage whose calls are already counted, else 1."""
    unpriced: bool
    unmetered: bool
    error: str
    seconds: float
    doubtful: bool
    """A better report of the same call may well follow."""

    @property
    def usd(self) -> Decimal:
        """The change in spend."""
        return to_usd(self.sign * self.pico)


class ToolUpdate(Struct, frozen=True, gc=False):
    """How a session's counts for one tool changed."""

    service: str
    tool: str
    calls: int
    errors: int


class Measure(Struct, frozen=True, gc=False):
    """A detector's figure for one answer, from 0 to 1."""

    name: Literal["drift", "quality", "confidence"]
    value: float
    service: str


class DecisionUpdate(Struct, frozen=True):
    """A decision that has just arisen."""

    decision: AnyDecision
    service: str
    user: str
    carried: bool
    """False where no span in hand could take its event, so that it needs a linked span."""


Update = CostUpdate | ToolUpdate | Measure | DecisionUpdate
