"""What agents send about their model calls, and its translation to the engine's records."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import AliasChoices, AwareDatetime, BeforeValidator, Field, StringConstraints, model_validator

from ...regulator.admission import CallRequest
from ...regulator.config import Config
from ...regulator.events import (
    MAX_TOKENS,
    Cost,
    Event,
    Extras,
    QualityFeedback,
    SideCall,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
    UserCorrection,
)
from ...regulator.owner_keys import FALLBACK_SESSION, SESSION, USER
from ..identity import identity_for
from ..usage import Counts, convert
from .inputs import Id, Input, Name
from .translation import CALLER_FIELDS, CHECK_FIELDS, COST_FIELDS


def _whole(given: object) -> object:
    """JSON has one kind of number, so 500.0 is an integer."""
    return int(given) if type(given) is float and given.is_integer() else given


def _spelt(given: object) -> object:
    return json.dumps(given) if isinstance(given, bool | float) else given


Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS), BeforeValidator(_whole)]
Waited = Annotated[float, Field(ge=0, le=86400)]
ExtraUnit = Annotated[str, StringConstraints(pattern=f"^({'|'.join(Extras.__struct_fields__)})$")]
Value = Annotated[Name, BeforeValidator(_spelt, str | float | bool)]
TraceId = Annotated[str, StringConstraints(pattern="^([0-9a-fA-F]{32})?$", to_lower=True)]
Time = Annotated[
    AwareDatetime,
    Field(strict=False, gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(2200, 1, 1, tzinfo=UTC)),
]
ReservationName = TraceId
SpanId = Annotated[str, StringConstraints(pattern="^([0-9a-fA-F]{16})?$", to_lower=True)]


class UserMessage(Input):
    """The user's latest message. The same text and index again is the same turn."""

    text: str
    index: int = Field(0, ge=0, le=MAX_TOKENS)
    """How many user messages the prompt holds. 0 vouches that the turn is new."""
    opens: bool = True
    """Nothing follows the message in the prompt."""
    history: list[str] = Field(default_factory=list[Any], max_length=64)
    """The latest few user and assistant messages before it, oldest first."""
    instructions: str = ""
    """The system prompt."""
    media: bool = False
    """The message also holds an image or a file."""
    run: Name = ""
    """An id of the agent's run, if that has no trace. It tells a sub-agent's prompt from a new turn."""
    own_trace: bool = False
    """The trace holds only this call's own spans, so it does not show where a request begins."""


def _as_message(given: object) -> object:
    return {"text": given} if isinstance(given, str) else given


class CallerFields(Input):
    """Who makes a call."""

    session: Name = ""
    user: Name = ""
    service: Name = ""
    attributes: dict[Name, Value] = Field(default_factory=dict[Any, Any], max_length=256)
    """A span's and its resource's: budgets' keys and filters, and any session and user not given above."""
    trace_id: TraceId = ""
    span_id: SpanId = ""
    """The span that is current as the call is made. With it, the call's own span is not charged again."""

    def caller(self, config: Config) -> dict[str, Any]:
        """These fields by name, with the session and the user taken from the attributes if need be."""
        fields = {name: getattr(self, name) for name in CALLER_FIELDS}
        named = (
            identity_for(tuple(config.identity.session), tuple(config.identity.user)).read(self.attributes)
            or {}
        )
        if fallback := named.get(FALLBACK_SESSION):
            fields["attributes"] = self.attributes | {FALLBACK_SESSION: fallback}
        return fields | {name: fields[name] or named.get(name, "") for name in (SESSION, USER)}


class Check(CallerFields):
    """A call that is about to be made."""

    model: Name
    """Empty for a server that has only one."""
    input_tokens: Tokens
    max_output_tokens: Tokens | None = None
    min_input_tokens: Tokens | None = None
    """The part of the prompt that `truncate` cannot drop."""
    min_output_tokens: Tokens | None = None
    """Given where the output limit may be lowered, this far at most, to fit the budgets."""
    limit_output_below: Tokens | None = None
    """A long answer. The output limit may be added or lowered below this only if no more is unspent."""
    longest_output_tokens: Tokens | None = None
    """Given where a request with no output limit is to hold room for an answer of up to this length."""
    may_wait: bool = False
    """You will ask again if the reply has calls to `wait_for`."""
    waited: Waited = 0.0
    """For how many seconds you have been asking again. Later calls leave room for the longest wait."""
    provider: Name = ""
    host: Name = ""
    """The server that will be called, which may have prices of its own."""
    deployment: bool = False
    """`model` is a name that always stands for the same model, so replies may tell its price."""
    service_tier: Name = ""
    unknown_size: bool = False
    """The provider adds input that `input_tokens` leaves out, such as a stored thread or a document."""
    cache_seconds: Tokens = 0
    """For how long the prompt is to be cached, if at all. Its input is then reserved as a cache write."""
    message: Annotated[UserMessage, BeforeValidator(_as_message, UserMessage | str)] | None = Field(
        None, validation_alias=AliasChoices("message", "user_message")
    )
    """Plain text means a new turn, so send it only with the turn's first call."""
    resource: dict[Name, Value] = Field(default_factory=dict[Any, Any], max_length=256)
    """Your OpenTelemetry resource. The span of a decision takes it, so that a backend files it with yours."""
    reservation: ReservationName = ""
    """32 random hex digits to name the reservation, so that you can release it if the reply is lost."""
    reserve: bool = True
    """False asks what the decision would be, and reserves and records nothing."""

    def request(self, config: Config) -> CallRequest:
        """The same as the engine's record."""
        turn = self.message and TurnStart(**vars(self.message))
        return CallRequest(
            **{name: getattr(self, name) for name in CHECK_FIELDS} | self.caller(config), turn=turn
        )


class UsageCounts(Input):
    """What a call used."""

    input_tokens: Tokens = 0
    """Includes cache reads and writes."""
    output_tokens: Tokens = 0
    """Includes reasoning."""
    cache_read_tokens: Tokens = 0
    cache_write_tokens: Tokens = 0
    cache_write_1h_tokens: Tokens = 0
    """The part of the cache writes that is kept for an hour."""
    reasoning_tokens: Tokens = 0
    extras: dict[ExtraUnit, Tokens] | None = None
    """Audio, images, searches and the other units that few calls have."""

    def usage(self) -> Usage:
        """The same as the engine's record."""
        counts = Counts(
            input=self.input_tokens,
            output=self.output_tokens,
            cache_read=self.cache_read_tokens,
            cache_write=self.cache_write_tokens,
            cache_write_1h=self.cache_write_1h_tokens,
            reasoning=self.reasoning_tokens,
        )
        usage = convert(counts) or Usage()
        return (
            replace(usage, extras=Extras(**self.extras))
            if self.extras and any(self.extras.values())
            else usage
        )


class SideCounts(UsageCounts):
    """What another model used within a call."""

    model: Name


class TokenLogprob(Input):
    """One token of an answer."""

    text: str
    logprob: float | None = None


class ToolUse(Input):
    """A tool call that a reply asks for."""

    name: Name
    arguments: str | None = None
    call_id: Name = ""


class ToolOutput(ToolUse):
    """A tool call with its result."""

    result: str | None = None
    failed: bool = False


class CallOutcome(UsageCounts):
    """How a call ended, what it used and what the model said."""

    model: Name = ""
    """The model that answered."""
    request_model: Name = ""
    provider: Name = ""
    response_id: Name = ""
    usd: Decimal | None = Field(None, ge=0, le=10**9, strict=False)
    """The price, if you know it better than the price list does."""
    billed_usd: Decimal | None = Field(None, ge=0, le=10**9, strict=False)
    """The charge that the provider stated. Your own price for the model comes before it."""
    library_usd: Decimal | None = Field(None, ge=0, le=10**9, strict=False)
    """A library's estimate, which only stands in for a model with no known price."""
    side_calls: list[SideCounts] = Field(default_factory=list[Any], fail_fast=True, max_length=100)
    """What other models used within the call, such as an advisor."""
    cache_reported: bool = False
    """The provider gave a figure for cache reads, so that 0 means none and not unknown."""
    host: Name = ""
    region: Name = ""
    operation: Literal["chat", "embeddings"] = "chat"
    finish_reason: Name = ""
    service_tier: Name = ""
    error: Name = ""
    """The kind of error, if the call failed. Never the error's text."""
    guess: UsageCounts | None = None
    """What the call probably used, where the provider did not say."""
    cut_short: bool = False
    """The stream ended before its last figures came. What `guess` adds to them is an estimate."""
    tool_results: list[ToolOutput] = Field(default_factory=list[Any], fail_fast=True)
    """The results that this call's prompt was the first to hold."""
    tool_calls: list[ToolUse] = Field(default_factory=list[Any], fail_fast=True)
    """The tools that the model asked for."""
    logprobs: list[TokenLogprob] = Field(default_factory=list[Any], fail_fast=True)
    answer: str | None = None
    """The final answer, if the model asked for no tool."""

    def cost(self) -> Cost:
        """What the ledger needs of it."""
        usage = self.usage()
        metered = usage.input_tokens + usage.output_tokens > 0 or usage.extras is not None
        return Cost(
            **{name: getattr(self, name) for name in COST_FIELDS},
            side_calls=tuple(SideCall(call.model, call.usage()) for call in self.side_calls),
            usage=usage if metered else None,
            firsthand=metered,
            guess=self.guess and self.guess.usage(),
        )

    def events(self) -> list[Event]:
        """What the detectors need of it."""
        return [
            *(ToolResult(**vars(output), quoted=True) for output in self.tool_results),
            *(ToolCall(**vars(use)) for use in self.tool_calls),
            *(Token(token.text, token.logprob) for token in self.logprobs),
            *([] if self.answer is None else [TurnComplete(self.answer)]),
        ]


class ReleaseCall(Input):
    """A reservation whose call was not made."""

    reservation: Id


class Settle(CallOutcome, ReleaseCall):
    """The outcome of a call that was reserved."""


class Charge(CallOutcome, CallerFields):
    """The outcome of a call that was not reserved."""

    call: Id
    """Your own unique id for the call. Sending it again charges nothing more."""
    model: Name  # pyright: ignore[reportGeneralTypeIssues]
    start: Time
    end: Time


class Decide(Input):
    """The session whose standing decision is asked for."""

    session: Id
    user: Name = ""
    """Names the user whose budgets apply to a session that has not been seen yet."""


class Feedback(CallerFields):
    """A score or a correction of a session's latest answer."""

    session: Id  # pyright: ignore[reportGeneralTypeIssues]
    score: float | None = Field(None, validation_alias=AliasChoices("score", "quality"))
    """On the evaluator's own scale, which is 0 to 1 unless configured."""
    evaluator: Name = ""
    correction: str | None = Field(None, min_length=1)
    task: str = ""
    """What the corrected answer was for, if not the session's latest task."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.events():
            raise ValueError("give a score, a correction or both")
        return self

    def events(self) -> list[Event]:
        """The same for the detectors."""
        return [
            *([] if self.score is None else [QualityFeedback(self.score, self.evaluator)]),
            *([] if self.correction is None else [UserCorrection(self.correction, self.task)]),
        ]
