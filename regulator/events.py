"""What the regulator is told. Every time is in nanoseconds since the Unix epoch."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import astuple

SECOND: Final = 10**9
MAX_TOKENS: Final = 100_000_000
"""No real call comes near this, so a larger count is a fault and is never charged."""
MAX_USD: Final = 10**9

SESSION: Final = "session"
USER: Final = "user"
SERVICE: Final = "service"
AGENT: Final = "gen_ai.agent.name"


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of the cache writes that is kept for an hour, which costs more."""

    def __post_init__(self) -> None:
        for count in astuple(self):
            if type(count) is not int or not 0 <= count <= MAX_TOKENS:
                name = next(name for name in self.__struct_fields__ if getattr(self, name) is count)
                raise ValueError(f"{name} must be a whole number from 0 to {MAX_TOKENS:,}, not {count!r}")


class Cost(Struct, frozen=True, array_like=True, gc=False):
    """One report of a model call. Several reports of the same call are charged once."""

    model: str = ""
    """The response model, else the request model."""
    usage: Usage | None = None
    """None, or all zeros, where the call was not metered."""
    provider: str = ""
    request_model: str = ""
    response_id: str = ""
    usd: Decimal | None = None
    """The price, for a caller who knows it better than the price list does."""
    operation: Literal["chat", "embeddings", "agent"] = "chat"
    """`agent` is usage that may only repeat that of the calls beneath it."""
    firsthand: bool = False
    """The figures come from the provider's own SDK or from the guard."""
    error: str = ""
    """The kind of error, such as `RateLimitError`, if the call failed. Never the error's text."""
    finish_reason: str = ""
    service_tier: str = ""
    guess: Usage | None = None
    """What an unmetered call probably used, judged by its text."""

    def __post_init__(self) -> None:
        usd = self.usd
        if usd is not None and not (type(usd) is Decimal and usd.is_finite() and 0 <= usd <= MAX_USD):
            raise ValueError(f"usd must be a Decimal from 0 to {MAX_USD:,}, not {usd!r}")

    @property
    def metered(self) -> bool:
        usage = self.usage
        return self.usd is not None or (usage is not None and usage.input_tokens + usage.output_tokens > 0)


class TurnStart(Struct, frozen=True):
    """The user's latest message. Each prompt of a turn repeats it; the regulator tells which is new."""

    text: str
    index: int = 0
    """How many user messages the prompt holds. 0 means that the caller vouches for a new turn."""
    opens: bool = True
    """Nothing follows the message in the prompt."""
    history: Sequence[str] = ()
    """The text of the latest few user and assistant messages before it, oldest first."""
    instructions: str = ""
    """The system prompt, which tells one agent from another."""


class Token(Struct, frozen=True):
    """One token of the answer."""

    text: str
    logprob: float | None = None


class TurnComplete(Struct, frozen=True):
    """A final answer: a reply that asks for no tool."""

    text: str


class QualityFeedback(Struct, frozen=True):
    """A score on the evaluator's own scale, which is 0 to 1 unless configured."""

    score: float
    evaluator: str = ""

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError(f"score must be a finite number, not {self.score!r}")


class UserCorrection(Struct, frozen=True):
    """The user's correction of the latest answer, or of the answer to `task`."""

    text: str
    task: str = ""


class ToolCall(Struct, frozen=True):
    """A request for a tool. `arguments` is JSON or plain text; None means that it was not captured."""

    name: str
    arguments: str | None = None
    call_id: str = ""


class ToolResult(Struct, frozen=True):
    """A tool's result, or its error's text. None means that it was not captured."""

    name: str
    result: str | None = None
    failed: bool = False
    call_id: str = ""
    arguments: str | None = None
    """Left out where a `ToolCall` gave them."""
    quoted: bool = False
    """Read from a later prompt, not from the tool's own span, so it may be known already."""
    agent: str = ""


Event = TurnStart | Token | TurnComplete | Cost | QualityFeedback | UserCorrection | ToolCall | ToolResult


Source = Literal["span", "open", "log", "settlement", "direct"]
"""`open` is an ancestor that has not ended; `log` knows nothing of its span but the ids."""


class Observation(Struct):
    """What one span, or the log records of one span, told us. Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    start: int = 0
    end: int = 0
    names: dict[str, str] | None = None
    """What the span itself names: `session`, `user` and any attribute that a budget uses."""
    source: Source = "span"
    service: str = ""
    scope: str = ""
    """The instrumentation that reported it."""
    cost: Cost | None = None
    tool: Literal["", "tool", "mcp"] = ""
    """Set on a tool's own span, whose first event is then its `ToolResult`."""
    events: Sequence[Event] = ()
    """All but the cost, in order: turn start, quoted results, tool calls, tokens, final answer, scores."""
    dialect: str = ""
    gaps: Sequence[str] = ()
    """What the telemetry leaves out, as keys of `semconv.GAPS`."""
    faults: Sequence[str] = ()
    """The fields that were malformed and so ignored, from a small fixed set of names."""

    @property
    def order(self) -> int:
        """JavaScript's times are a millisecond out, which can put a tool before its ask."""
        return self.end + 1_000_000 if self.tool else self.end
