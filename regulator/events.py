"""What the regulator is told. Every time is in nanoseconds since the Unix epoch."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import astuple

SECOND: Final = 10**9
QUICKEST_REPLY: Final = SECOND // 4
"""A call that fails sooner was as a rule turned down, or never sent."""
CACHE_SECONDS: Final = 300
LONG_CACHE_SECONDS: Final = 3600
"""A provider keeps a cached prompt for `CACHE_SECONDS`, or on request for this long."""
MAX_TOKENS: Final = 100_000_000
"""No real call comes near this, so a larger count is a fault and is never charged."""
MAX_USD: Final = 10**9


class Extras(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The billed units that most calls do not have. Each token count is a part of a count in `Usage`."""

    input_audio_tokens: int = 0
    """The part of the input that is audio, whether or not it was read from the cache."""
    input_image_tokens: int = 0
    input_video_tokens: int = 0
    cache_audio_read_tokens: int = 0
    """The part of the cache reads that is audio. It is a part of `input_audio_tokens` too."""
    cache_image_read_tokens: int = 0
    cache_video_read_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0
    output_video_tokens: int = 0
    cache_write_12h_tokens: int = 0
    """The part of the cache writes that is kept for 12 hours."""
    web_searches: int = 0
    """Searches that the provider ran for the model and bills one by one."""
    file_searches: int = 0
    code_executions: int = 0
    """Containers or runs of the provider's code tool that are billed one by one."""
    images: int = 0
    """Generated images for which no tokens were reported."""
    audio_seconds: int = 0
    """Audio that is billed by its length, rounded up."""
    input_characters: int = 0
    """Text that is billed by its length, as speech synthesis is."""
    pages: int = 0
    """Document pages that are billed one by one, as OCR is."""

    def __post_init__(self) -> None:
        _check_counts(self, astuple(self))


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """What a call used. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of the cache writes that is kept for an hour, which costs more."""
    extras: Extras | None = None
    """Audio, images, searches and the like. None, not an empty `Extras`, for a call of plain text."""

    def __post_init__(self) -> None:
        # One test passes nearly all usage: `|` takes only ints, and keeps any sign and any high bit.
        reads, writes, hourly = self.cache_read_tokens, self.cache_write_tokens, self.cache_write_1h_tokens
        try:
            bits = self.input_tokens | self.output_tokens | self.reasoning_tokens | reads | writes | hourly
            if 0 <= bits <= MAX_TOKENS:
                return
        except TypeError:
            pass
        _check_counts(self, astuple(self)[:-1])


def _check_counts(owner: Struct, counts: tuple[object, ...]) -> None:
    for name, count in zip(owner.__struct_fields__, counts, strict=False):
        if type(count) is not int or not 0 <= count <= MAX_TOKENS:
            raise ValueError(f"{name} must be a whole number from 0 to {MAX_TOKENS:,}, not {count!r}")


class SideCall(Struct, frozen=True, array_like=True, gc=False):
    """What another model used within a call, such as an advisor or an image generation tool."""

    model: str
    usage: Usage


Repeats = Literal["", "batch", "retrieval", "cacheable", "maybe cached", "cached"]


class Cost(Struct, frozen=True, array_like=True, gc=False):
    """One report of a model call. Several reports of the same call are charged once.

    The price is the first of these that exists: `usd`, the user's own price for the model,
    `billed_usd`, the listed price, `library_usd`.
    """

    model: str = ""
    """The response model, else the request model."""
    usage: Usage | None = None
    """None, or all zeros, where the call was not metered."""
    provider: str = ""
    request_model: str = ""
    response_id: str = ""
    usd: Decimal | None = None
    """The price, for a caller who knows it better than the price list does. Never read from telemetry."""
    operation: Literal["chat", "embeddings", "agent"] = "chat"
    """`agent` is usage that may only repeat that of the calls beneath it."""
    firsthand: bool = False
    """The figures come from the provider's own SDK or from the guard."""
    error: str = ""
    """The kind of error, such as `RateLimitError`, if the call failed. Never the error's text."""
    finish_reason: str = ""
    service_tier: str = ""
    """Such as `flex`, `priority` or `batch`. Anthropic's fast mode (`speed`) is the tier `fast`."""
    guess: Usage | None = None
    """What a call that is unmetered or `cut_short` probably used in all."""
    host: str = ""
    """The server's name, from `server.address` or the client's base URL, with no credential or query."""
    region: str = ""
    """Where the provider was told to run the call, such as Anthropic's `inference_geo`."""
    billed_usd: Decimal | None = None
    """A charge stated by whoever bills it or knows more than the counts show: OpenRouter, Claude Code."""
    library_usd: Decimal | None = None
    """What a library such as LiteLLM worked out from its own price table."""
    side_calls: tuple[SideCall, ...] = ()
    """Billed with this call, each at its own model's price. Their tokens are not in `usage`."""
    cache_reported: bool = False
    """The report has a figure for cache reads, so that 0 means none and not unknown."""
    lazy: bool = False
    """A stream whose request was sent only once it was read, so that a client's span is not beneath it."""
    cut_short: bool = False
    """A stream of which only some figures were seen, as when it ended before its output was counted."""
    repeats: Repeats = ""
    """Why the same library may have another report of the call.

    It may be a later prompt of a `batch`, whose first has the usage of all, or the `retrieval` of a response.
    A framework's cache may repeat a `cacheable` reply. Such a hit is `cached`, and costs nothing. One that is
    only `maybe cached` becomes so once the ledger knows that its response id belongs to another call.
    """
    detached: bool = False
    """Its library does not make its span current, so the client's span may have a trace of its own."""

    def __post_init__(self) -> None:
        if self.usd is None and self.billed_usd is None and self.library_usd is None:
            return
        for name in ("usd", "billed_usd", "library_usd"):
            usd = getattr(self, name)
            if usd is not None and not (type(usd) is Decimal and usd.is_finite() and 0 <= usd <= MAX_USD):
                raise ValueError(f"{name} must be a Decimal from 0 to {MAX_USD:,}, not {usd!r}")

    @property
    def metered(self) -> bool:
        """Whether the report says what the call used or cost."""
        usage = self.usage
        if usage is not None and (usage.input_tokens or usage.output_tokens or usage.extras):
            return True
        return self.usd is not None or bool(self.billed_usd or self.library_usd or self.side_calls)

    @property
    def complete(self) -> bool:
        """Whether the report says all that the call used or cost."""
        return self.metered and not self.cut_short

    @property
    def unended(self) -> bool:
        """Whether the report stands for a span that was dropped, so that the call's end is not known."""
        return self.cut_short and self.usage is None


class TurnStart(Struct, frozen=True, gc=False):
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
    media: bool = False
    """The message also holds an image or a file, which may be new though its text is not."""
    run: str = ""
    """Stands in for the trace, where a framework's run has none. A run's sub-agents start no turns."""
    own_trace: bool = False
    """The call's trace holds only the call's own spans, so it does not show where a request begins."""


class Token(Struct, frozen=True, gc=False):
    """One token of the answer."""

    text: str
    logprob: float | None = None


class TurnComplete(Struct, frozen=True, gc=False):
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


class ToolCall(Struct, frozen=True, gc=False):
    """A request for a tool. `arguments` is JSON or plain text; None means that it was not captured."""

    name: str
    arguments: str | None = None
    call_id: str = ""


class ToolResult(Struct, frozen=True, gc=False):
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


Source = Literal["span", "open", "log", "record", "transcript", "settlement", "direct"]
"""`open` is an ancestor that has not ended; `log` knows nothing of its span but the ids.

A `record` is a log record that is a call, a tool or a turn by itself, and has ids made from its content.
A `transcript` is a call from a coding agent's own files, which may come days after the call's other reports.
"""

Progress = Literal["", "sent", "ended", "closed", "quit"]
"""What a coding agent's record says of its calls: one was sent, or has ended, or lost its connection.

After `quit` there are no more.
"""


class Observation(Struct, gc=False):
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
    match: str = ""
    """Reports from different sources that have the same text here, and end together, are of one thing."""
    unread: Sequence[str] = ()
    """Attributes that seem to hold model usage, and that no dialect reads."""
    prompt: int = 0
    """For a settlement, the hash of the user's message that its check showed."""
    conversation: str = ""
    """With `match`, the emitter's own id for the session. The config may name sessions by something else."""
    progress: Progress = ""
    """Set where the agent of a `conversation` makes one call at a time."""
    sub_agent: str = ""
    """With `progress`, the id of the conversation's sub-agent that makes the call."""

    @property
    def order(self) -> int:
        """Where it belongs among other spans, as `event_order` gives it."""
        return event_order(self.end, self.tool)


def event_order(end: int, tool: str) -> int:
    """When a span is taken to have ended, for sorting.

    JavaScript's times are a millisecond out, which can put a tool before the reply that asked for it.
    """
    return end + 1_000_000 if tool else end
