"""The records of format 1, under the names that version 0.1 gave them. None of this may change.

Where a later type only adds fields with defaults, as `Cost` and `Usage` do, it reads the old one too.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from ..budgets.session_budgets import RefusedRequest
from ..counters import Counters, total
from ..decisions import AnyDecision
from ..events import Cost, Source, Usage
from ..ledger.records import PlainSpan
from ..sessions.session import Step, ToolTotals
from ..stores.paged_list import PagedList


class OldAccount(Struct):
    """At `a:LENGTH OF NAME:NAME:PER:UNIT:WINDOW:[START:]KEY`."""

    spent: int = 0
    estimated: int = 0
    requests: int = 0
    last: int = 0
    first_at: int = 0
    last_at: int = 0
    recent: int = 0
    holds: dict[str, tuple[int, int]] = {}
    alerted: list[str] = []
    resets: int = 0


class OldReservation(Struct, array_like=True):
    """A reservation, at `r:NAME`."""

    names: dict[str, str]
    service: str
    model: str
    provider: str
    usage: Usage
    trace_id: str
    span_id: str
    time: int
    holds: list[tuple[str, int | None, str, int]]
    """Each starts with the key of an account."""


class OldSession(Struct):
    """A session, at `s:ID`. Its `conduct` is the detectors' state."""

    id: str
    named: bool
    conduct: dict[str, Any]
    steps: PagedList[Step]
    decisions: PagedList[AnyDecision]
    user: str = ""
    service: str = ""
    started: int = 0
    updated: int = 0
    pico: int = 0
    duration: int = 0
    models: dict[str, Annotated[list[int], Meta(min_length=11, max_length=11)]] = {}
    tools: dict[str, ToolTotals] = {}
    has_replies: bool = False
    accounts: dict[str, dict[str, int]] = {}
    wanting: dict[str, RefusedRequest] = {}
    raised: list[str] = []

    @property
    def counters(self) -> dict[str, Counters]:
        """Its `models`, whose rows end in the cost and the estimate."""
        return {model: total([[row[-2], *row[:-2], row[-1]]]) for model, row in self.models.items()}


class OldEntry(Struct, array_like=True):
    """One model call, as it was charged."""

    model: str
    provider: str
    usage: Usage
    pico: int
    estimated_pico: int
    saved_pico: int
    calls: int
    unpriced: bool
    unmetered: bool
    error: str
    duration: int


class OldPosting(Struct, array_like=True):
    """What one call added to one budget. A budget that waited for its key has none."""

    budget: str
    unit: str
    key: str
    amount: int


class OldBooking(Struct, array_like=True):
    """All that one span added to the totals."""

    session: str
    named: bool
    user: str
    entry: OldEntry | None
    ran: bool
    asked: tuple[str, ...]
    postings: tuple[OldPosting, ...]


class OldNode(Struct, array_like=True):
    """One span, at `n:` followed by its trace id and its span id. Duplicates are named in the same way."""

    trace: str
    span: str
    state: int
    parent: str
    start: int
    end: int
    names: dict[str, str] | None
    source: Source
    service: str
    scope: str
    cost: Cost | None
    tool: str
    tool_name: str
    tool_failed: bool
    asked: tuple[str, ...]
    below: tuple[str, ...]
    covers: int
    twins: tuple[str, ...]
    booked: OldBooking | None
    enrolled: bool
    """It has been given its names at least once."""
    waiters: PagedList[str] | None
    """Its full pages are at `h:PAGE:` followed by the trace id and the span id."""
    told: int
    logged: int
    heard: tuple[int, ...]
    logged_asks: tuple[str, ...]
    pico: int | None
    decisions: tuple[AnyDecision, ...]
    log_decisions: tuple[AnyDecision, ...]


class OldTrace(Struct, array_like=True):
    """A trace, at `t:ID`."""

    dormant: list[PlainSpan] | None
    ended: bool
    names: dict[str, tuple[int, str]]
    doubts: dict[str, int]
    heirs: dict[str, PagedList[str]]
    """Has each key that some span did not name itself."""
    waiting: int


class OldIndex(Struct, array_like=True):
    """At `i:=RESPONSE ID`, `i:+INPUT:OUTPUT`, or `i:^` followed by a trace id and a parent's id."""

    spans: list[tuple[str, int, int]]
    witnesses: list[tuple[str, int, int]]
