"""What is remembered of each span and trace, for as long as a resend or a late ancestor can matter."""

from typing import Final

from msgspec import Struct

from ..decisions import AnyDecision
from ..events import Cost, Source
from ..sessions.session import Entry
from ..stores import Table
from ..stores.roll import Pages, Roll

AWAITED: Final = 0
"""Known only as another span's parent, or from its log records."""
OPEN: Final = 1
ENDED: Final = 2

UNMETERED: Final = 1
METERED: Final = 2
EMBEDDED: Final = 4
"""With the two before it, the kinds of call that can lie beneath a span."""

MAX_DEPTH: Final = 256


class Posting(Struct, frozen=True, array_like=True, gc=False):
    """What one call added to one budget."""

    budget: str
    unit: str
    key: str
    amount: int


class Booking(Struct, frozen=True, array_like=True, gc=False):
    """All that one span adds to the totals, kept so that it can be taken back exactly."""

    session: str
    named: bool
    user: str
    entry: Entry | None
    ran: bool
    asked: tuple[str, ...]
    postings: tuple[Posting, ...]


class Node(Struct, array_like=True, gc=False):
    """One span. Its key is its trace id followed by its span id."""

    trace: str
    span: str
    state: int = AWAITED
    parent: str = ""
    start: int = 0
    end: int = 0
    names: dict[str, str] | None = None
    source: Source = "span"
    service: str = ""
    scope: str = ""
    cost: Cost | None = None
    tool: str = ""
    """`tool` or `mcp`, on a tool's own span."""
    tool_name: str = ""
    tool_failed: bool = False
    asked: tuple[str, ...] = ()
    """The tools that the reply asked for."""
    below: tuple[str, ...] = ()
    """The first few model calls and tools beneath it, with no tool in between."""
    covers: int = 0
    """Which kinds of call lie anywhere beneath it."""
    twins: tuple[str, ...] = ()
    """The keys of other reports of the same call."""
    booked: Booking | None = None
    enrolled: bool = False
    waiters: Roll[str] | None = None
    """Descendants whose names depend on this span, which has not ended."""
    told: int = 0
    logged: int = 0
    """With `told`, which kinds of event the detectors had from the span and from its log records."""
    heard: tuple[int, ...] = ()
    """Hashes of the events from its log records."""
    logged_asks: tuple[str, ...] = ()
    pico: int | None = None
    decisions: tuple[AnyDecision, ...] = ()
    log_decisions: tuple[AnyDecision, ...] = ()
    """With `pico` and `decisions`, what was answered, so that a resend gets the same."""

    @property
    def cause(self) -> str:
        """The span that a decision on this report points to. A settlement or a log record is none."""
        return self.span if self.source == "span" else self.parent or self.span


Plain = tuple[str, str, int, dict[str, str] | None]
"""A span with no GenAI in it: its id, parent, start and names."""


class Trace(Struct, array_like=True, gc=False):
    dormant: list[Plain] | None = None
    """Most traces never hold a model call, so until one comes their spans are only listed here."""
    ended: bool = False
    names: dict[str, tuple[int, str]] = {}
    """For each dimension, the start and the value of the earliest span that names it."""
    doubts: dict[str, int] = {}
    """The dimensions in which ancestry matters, and for spans that start from when.

    That is 0 where the trace has several values, and the end of its only namer where that held calls.
    """
    heirs: dict[str, Roll[str]] = {}
    """For each dimension, the spans that do not name it themselves."""
    waiting: int = 0
    """Since when a charge has waited for its budget's key."""


Mention = tuple[str, int, int]
"""A report's key, start and end."""


class Index(Struct, array_like=True, gc=False):
    """The latest reports with one response id, one count of tokens or one parent."""

    spans: list[Mention] = []
    witnesses: list[Mention] = []
    """Reports that usually have a twin: the guard's, a provider SDK's and log records."""


NODES = Table("n", Node, capacity=25_000)
TRACES = Table("t", Trace, capacity=10_000)
INDEXES = Table("i", Index, capacity=10_000)
HEIRS = Pages(Table("h", list[str], capacity=4_000), size=64)
WAITING = Table("w", int, capacity=20_000)
"""When each trace with an unknown budget key was last heard from."""
BY_SILENCE = "waiting"
