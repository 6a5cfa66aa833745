"""What subscribers hear, once the store has committed it."""

from decimal import Decimal
from typing import Literal, final

from msgspec import Struct

from .decisions import AnyDecision
from .events import SECOND, Usage
from .money import to_usd
from .owner_keys import AGENT, SESSION, USER


@final
class CostUpdate(Struct, frozen=True, array_like=True, gc=False):
    """A charge for a model call, or with `sign` -1 the withdrawal of one that was corrected or moved."""

    sign: int
    trace_id: str
    report_id: str
    """The id of the span, log record or settlement whose figures are charged."""
    span_id: str
    """That span, or the one that the log record or settlement belongs to."""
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
    doubtful: bool
    """A better report of the same call may well follow."""
    time: int
    """When the call started."""
    duration: int
    tokens: int
    """What a token budget is charged: input plus output, or an estimate of them."""
    finish_reason: str
    names: dict[str, str]
    """The session, user, agent and configured attributes that were named for the call."""
    undecided: tuple[str, ...]
    """The budget keys, such as `user`, that a span which is yet to come may still name."""
    first_charged: int
    """When the call was first charged, by the regulator's clock."""
    after_break: bool = False
    """The call started while its session was stopped."""

    @property
    def call(self) -> str:
        """The same in a charge and in its withdrawal."""
        return self.trace_id + self.report_id

    @property
    def usd(self) -> Decimal:
        """The change in spend."""
        return to_usd(self.sign * self.pico)

    @property
    def seconds(self) -> float:
        """How long the call took."""
        return self.duration / SECOND

    @property
    def agent(self) -> str:
        """The name of the agent that made the call, if a span gave one."""
        return self.names.get(AGENT, "")

    @property
    def attributes(self) -> dict[str, str]:
        """The call's values of the attributes that the config names."""
        return {key: value for key, value in self.names.items() if key not in (SESSION, USER, AGENT)}


class FindingUpdate(Struct, frozen=True, gc=False):
    """A part of a call's cost that was avoidable, or with `sign` -1 the withdrawal of that."""

    sign: int
    kind: str
    tool: str
    pico: int
    charge: CostUpdate

    @property
    def service(self) -> str:
        """The service that made the call."""
        return self.charge.service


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


Update = CostUpdate | FindingUpdate | ToolUpdate | Measure | DecisionUpdate
