"""What is stored of a session."""

from typing import Final

from msgspec import Struct, field

from ..budgets.session_budgets import SessionBudgets
from ..counters import Counters
from ..decisions import AnyDecision, CircuitBreak
from ..detectors import DetectorState
from ..events import SECOND
from ..history.avoidable import PromptChain
from ..money import PICO
from ..stores.paged_list import PagedList, Pages
from ..stores.table import MIB, Lifetimes, Placement, Table

OTHER: Final = "other"
MAX_NAMES: Final = 256
"""Models, or tools, that one session counts apart. Further ones are counted as `other`."""
MAX_STOPS: Final = 8
"""A session's record shows its first circuit break and its latest, this many in all."""
STOP_SECONDS: Final = 86400
"""For how long a session is listed among those that had a circuit break."""

# The kinds of step that stand in for a tool's own span.
REQUESTED: Final = "requested"
"""A reply asked for the tool."""
QUOTED: Final = "quoted"
"""A prompt held its result, and no reply was captured."""
FAILURE: Final = "failure"
"""A prompt showed that its latest call had failed."""


class ToolTotals(Struct, array_like=True, gc=False):
    requested: int = 0
    """Calls that the model's replies asked for."""
    ran: int = 0
    failed: int = 0
    duration: int = 0
    """With `ran` and `failed`, from the tool's own spans."""
    calls: int = 0
    errors: int = 0
    """With `calls`, the best count from all sources."""
    quoted: int = 0
    quoted_errors: int = 0
    """With `quoted`, the results that prompts showed."""


class FindingTotals(Struct, array_like=True, gc=False):
    about: tuple[str, str, str, str]
    """The kind, agent, model and tool."""
    pico: int = 0
    calls: int = 0


class Step(Struct, frozen=True, array_like=True, gc=False):
    """A later step with the same key replaces it, and one with no kind removes it."""

    key: str
    """The trace id and the span id. A step with no span of its own has a text and a space before them."""
    kind: str = ""
    name: str = ""
    time: int = 0
    duration: int = 0
    error: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    pico: int = 0
    finish_reason: str = ""
    estimated_pico: int = 0


class Position(Struct, frozen=True, array_like=True, gc=False):
    """How many steps a session had taken at some moment, and what they had cost."""

    step: int
    pico: int


class PastStop(Struct, array_like=True, gc=False):
    decision: CircuitBreak
    position: Position | None = None
    """Set before its step is dropped. Until then, spans that come late can still move it."""


class Caller(Struct, array_like=True, gc=False):
    """One set of names under which a session's calls were charged."""

    names: dict[str, str]
    service: str
    charges: int = 0


class AwaitedUsage(Struct, array_like=True, gc=False):
    """When a coding agent's hooks first showed work for which no usage had arrived."""

    user: int
    """The hash of the user that the hooks name."""
    tool_ran: int = 0
    turn_ended: int = 0
    told: bool = False


class Session(Struct, omit_defaults=True, gc=False):
    id: str
    named: bool = False
    """False for the provisional session of a trace that has named none."""
    user: str = ""
    service: str = ""
    started: int = 0
    updated: int = 0
    pico: int = 0
    duration: int = 0
    models: dict[str, Counters] = {}
    last_model: str = ""
    tools: dict[str, ToolTotals] = {}
    has_replies: bool = False
    """The model's replies are captured, so a tool call in a later prompt is only history."""
    only_checked: bool = False
    """It is provisional, and nothing but a `check` has been heard of it."""
    break_at: int = 0
    """The time of a circuit break that may still stand."""
    halt: CircuitBreak | None = None
    """An operator's stop, which stands until it is lifted."""
    steps: PagedList[Step] = field(default_factory=lambda: PagedList([]))
    decisions: PagedList[AnyDecision] = field(default_factory=lambda: PagedList([]))
    decided: list[tuple[str, str]] = []
    """Each kind of decision that it has had, with the reason."""
    stops: list[PastStop] = []
    """Its first circuit break and its latest few."""
    callers: list[Caller] = []
    conversations: list[PromptChain] = []
    findings: list[FindingTotals] = []
    budgets: SessionBudgets = field(default_factory=SessionBudgets)
    detectors: DetectorState = field(default_factory=DetectorState)
    has_telemetry: bool = False
    """A coding agent has reported a prompt, a tool or a call, other than by its hooks or transcripts."""
    reported_user: int | None = None
    """The hash of the user of the latest such call."""
    awaited: AwaitedUsage | None = None

    @property
    def exists(self) -> bool:
        """False for a blank record, and for a provisional session that has moved whole to named ones."""
        if self.named or not self.updated:
            return self.named and self.updated > 0
        return bool(
            any(used.llm_calls or used.input_tokens or used.output_tokens for used in self.models.values())
            or any(totals.calls for totals in self.tools.values())
            or self.decisions.head
            or self.decisions.pages
            or not self.detectors.is_empty
        )


def _place(session: Session, lifetimes: Lifetimes) -> Placement:
    if not session.exists:
        return 0, BY_COST, 0
    if session.only_checked:
        return lifetimes.reservations + lifetimes.spans, BY_COST, -1
    return None if session.halt else lifetimes.sessions, BY_COST, session.pico / PICO


def _place_stop(time: int, _: Lifetimes) -> Placement:
    return STOP_SECONDS if time else 0, BY_STOP, time / SECOND


BY_COST: Final = "sessions"
BY_STOP: Final = "stops"

SESSIONS = Table("s", Session, Session, _place, capacity=48 * MIB)
STEPS = Pages("ss", list[Step], capacity=16 * MIB, size=8, keep=32)
DECISIONS = Pages("sd", list[AnyDecision], capacity=8 * MIB, size=8, keep=32)
STOPS = Table("sb", int, lambda _: 0, _place_stop, capacity=4 * MIB)
"""When each session last had a circuit break."""
