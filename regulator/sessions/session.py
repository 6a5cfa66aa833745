"""What is stored of a session."""

from msgspec import Struct

from ..decisions import AnyDecision
from ..detectors import DetectorState
from ..events import Usage
from ..stores import Table
from ..stores.roll import Pages, Roll

OTHER = "other"
MAX_NAMES = 256
"""Models, or tools, that one session counts apart. Further ones are counted as `other`."""


class Entry(Struct, frozen=True, array_like=True, gc=False):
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


class Tally(Struct, array_like=True, gc=False):
    llm_calls: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    unpriced_calls: int = 0
    unmetered_calls: int = 0
    failed_calls: int = 0
    pico: int = 0
    estimated_pico: int = 0

    def add(self, entry: Entry, sign: int) -> None:
        usage = entry.usage
        self.llm_calls += sign * entry.calls
        self.input_tokens += sign * usage.input_tokens
        self.cache_read_tokens += sign * usage.cache_read_tokens
        self.cache_write_tokens += sign * usage.cache_write_tokens
        self.output_tokens += sign * usage.output_tokens
        self.reasoning_tokens += sign * usage.reasoning_tokens
        self.pico += sign * entry.pico
        if entry.unpriced or entry.unmetered or entry.error:
            self.unpriced_calls += sign * entry.unpriced
            self.unmetered_calls += sign * entry.unmetered
            self.failed_calls += sign * bool(entry.error)
            self.estimated_pico += sign * entry.estimated_pico


class ToolTally(Struct, array_like=True, gc=False):
    asked: int = 0
    """Calls that the model's replies asked for."""
    ran: int = 0
    failed: int = 0
    duration: int = 0
    """With `ran` and `failed`, from the tool's own spans."""
    calls: int = 0
    errors: int = 0
    """With `calls`, the best count from all sources."""


class Step(Struct, frozen=True, array_like=True, gc=False):
    """A later step with the same ids replaces it, and one with no kind removes it."""

    key: str
    kind: str = ""
    name: str = ""
    time: int = 0
    duration: int = 0
    error: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    pico: int = 0
    finish_reason: str = ""


class Want(Struct, frozen=True, array_like=True, gc=False):
    """A call that did not fit a budget, and was refused or sent to a cheaper model."""

    amount: int
    model: str
    refused: bool
    time: int


class Session(Struct, omit_defaults=True):
    id: str
    named: bool
    """False for the stand-in of a trace that has named no session."""
    conduct: DetectorState
    steps: Roll[Step]
    decisions: Roll[AnyDecision]
    user: str = ""
    service: str = ""
    started: int = 0
    updated: int = 0
    pico: int = 0
    duration: int = 0
    models: dict[str, Tally] = {}
    tools: dict[str, ToolTally] = {}
    has_replies: bool = False
    """The model's replies are captured, so a tool call in a later prompt is only history."""
    accounts: dict[str, dict[str, int]] = {}
    """For each budget, the keys that this session's calls went to, and how many."""
    wanting: dict[str, Want] = {}
    """The budgets that the latest `check` did not fit."""
    raised: list[str] = []
    """The caps that this session has been told of."""

    def tool(self, name: str) -> ToolTally:
        tools = self.tools
        return tools.get(name) or tools.setdefault(name if len(tools) < MAX_NAMES else OTHER, ToolTally())

    def model(self, name: str) -> Tally:
        models = self.models
        return models.get(name) or models.setdefault(name if len(models) < MAX_NAMES else OTHER, Tally())

    def count_tool(self, name: str) -> tuple[int, int]:
        """Bring a tool's best counts up to date, and return how they changed.

        A call may show in a reply, in its own span and in later prompts, often with no id to match by.
        The source that saw the most calls is right, and the order of arrival cannot matter.
        """
        tally = self.tool(name)
        results, failures = self.conduct.quoted.get(name) or (0, 0)
        calls = max(tally.asked, tally.ran, 0 if self.has_replies else results)
        errors = max(tally.failed, failures)
        change = (calls - tally.calls, errors - tally.errors)
        tally.calls, tally.errors = calls, errors
        return change


SESSIONS = Table("s", Session, capacity=10_000)
BY_COST = "sessions"
STEPS = Pages(Table("ss", list[Step], capacity=4_000), size=32, keep=8)
DECISIONS = Pages(Table("sd", list[AnyDecision], capacity=2_000), size=8, keep=32)
STOPS = Table("sb", int, capacity=10_000)
"""When each session last had a circuit break."""
BY_STOP = "stops"
